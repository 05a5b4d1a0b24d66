//! What each parser must do with any input. The fuzzer and the quick tests share these.

use std::collections::HashMap;
use std::path::Path;

use arrow::datatypes::{DataType, Field};
use tensql::internal::read_bytes;
use tensql_core::types::{ColumnType, Pattern, Spec, TensorType};

/// A parser, and valid inputs to start from: text, or paths under `tests/data/files` that begin with `@`.
pub struct Target {
    pub name: &'static str,
    /// Panics if a law is broken, and tells whether the input was accepted.
    pub check: fn(&[u8]) -> bool,
    seeds: &'static [&'static str],
}

impl Target {
    pub fn seeds(&self, files: &Path) -> Vec<Vec<u8>> {
        let read = |name| std::fs::read(files.join(name)).expect("the seed is there");
        self.seeds.iter().map(|seed| seed.strip_prefix('@').map_or_else(|| seed.as_bytes().to_vec(), read)).collect()
    }
}

pub static TARGETS: [Target; 9] = [
    Target {
        name: "notation",
        check: notation,
        seeds: &[r#"float32[time=6, pos=?, features={u, v, "a b"}]"#, "bool[]", "int8[3, {x}]"],
    },
    Target {
        name: "spec",
        check: |bytes| text(bytes).parse::<Spec>().is_ok(),
        seeds: &["{cost: float32[], board: uint8[4, 4], moves: {to: int32[2]}[3]}", "{x: [n, 3], y: [n, pos=?]}"],
    },
    Target {
        name: "pattern",
        check: |bytes| Pattern::parse(&text(bytes)).is_ok(),
        seeds: &["b (h w) ... c -> b c ... h w", "a () 1 b -> (b a) 1"],
    },
    Target {
        name: "metadata",
        check: metadata,
        seeds: &[
            r#"{"shape":[2,3],"dim_names":["a","b"],"permutation":[1,0]}"#,
            r#"{"uniform_shape":[null,2],"tensql":{"version":1,"labels":[null,["u","v"]],"pad_value":"-1"}}"#,
            r#"[[null, 3], "float32"]"#,
        ],
    },
    Target {
        name: "col_cfg",
        check: |bytes| read_bytes("t.jsonl", ROW, &text(bytes)).is_ok(),
        seeds: &[
            "x: {dyn_dim: 1, dims: [a, b], labels: {a: [u, v]}, dtype: float32, pad_value: .nan}",
            "output_schema:\n  s: &all\n    per_latent: true\n    default: !!python/name:meerkat.nn.x ''\n  s.h: *all\n",
            r#"{"x": {"non_tensor": true, "dyn_dim": -1, "required": false}}"#,
        ],
    },
    Target {
        name: "arrays",
        check: |bytes| own_format("t.safetensors", bytes),
        seeds: &[
            "@numpy/fortran.npy",
            "@numpy/big_endian.npy",
            "@numpy/compressed.npz",
            "@numpy/dotted.npz",
            "@safetensors/bfloat16.safetensors",
            "@safetensors/weights.safetensors",
        ],
    },
    Target {
        name: "jsonl",
        check: |bytes| own_format("t.jsonl", bytes),
        seeds: &["@jsonl/nan.jsonl", "@jsonl/crlf.jsonl"],
    },
    Target {
        name: "csv",
        check: |bytes| own_format("t.csv", bytes),
        seeds: &[
            "a,b,c\n1,\"x,\ny\",2024-01-31 03:04Z\n-2.5e3,,2024-02-01 00:00+01:00\n",
            "Title\r\n\r\na;b\r\n1.200,5;31.01.2024\r\n",
        ],
    },
    Target {
        name: "ipc",
        check: |bytes| read_bytes("t.arrow", bytes, "").is_ok(),
        seeds: &[
            "@arrow/named.arrows",
            "@arrow/variable.arrow",
            "@arrow/named_lz4.arrows",
            "@hf/dynamic/data-00000-of-00001.arrow",
        ],
    },
];

const ROW: &[u8] = br#"{"x": [[1, 2], [3, 4]], "s": {"h": {"latents": [5], "per_latent": [[0.5]]}}}"#;

fn text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

/// A type prints as text that means the same, on its own and as a tag.
fn notation(bytes: &[u8]) -> bool {
    let Ok(tensor) = text(bytes).parse::<TensorType>() else { return false };
    assert_eq!(format!("{tensor:#}").parse().as_ref(), Ok(&tensor));
    let column = ColumnType::from(tensor);
    assert!(column.tensor.rank() == 0 || ColumnType::from_tag(&column.tagged()) == Ok(Some(column)));
    true
}

/// A type that is read from any kind of field is written in a form that reads the same.
fn metadata(bytes: &[u8]) -> bool {
    let list = |item| DataType::new_list(item, true);
    let shape = Field::new("shape", DataType::new_fixed_size_list(DataType::Int32, 2, true), true);
    let kinds = [
        ("arrow.fixed_shape_tensor", DataType::new_fixed_size_list(DataType::Float32, 6, true)),
        (
            "arrow.variable_shape_tensor",
            DataType::Struct(vec![Field::new("data", list(DataType::Int8), true), shape].into()),
        ),
        ("datasets.features.features.Array2DExtensionType", list(list(DataType::Float32))),
    ];
    let accepted = kinds.map(|(name, storage)| {
        let keys = [("ARROW:extension:name", name.to_owned()), ("ARROW:extension:metadata", text(bytes).into_owned())];
        let field = Field::new("x", storage, true)
            .with_metadata(HashMap::from(keys.map(|(key, value)| (key.to_owned(), value))));
        let Ok(Some(column)) = ColumnType::inferred(&field) else { return false };
        assert_eq!(
            ColumnType::inferred(&column.canonical_field("x")).map(|again| again.map(|again| again.tensor)),
            Ok(Some(column.tensor))
        );
        true
    });
    // The last kind takes lists whose metadata it cannot read as plain ones.
    accepted[0] || accepted[1] || accepted[2] && bytes.starts_with(b"[[")
}

/// A panic of Arrow's decoders is caught, and gives this message. None of ours may need that.
fn own_format(name: &str, bytes: &[u8]) -> bool {
    let outcome = read_bytes(name, bytes, "");
    let is_arrows = [&b"PAR1"[..], b"ARROW1", &[0xff; 4]].iter().any(|magic| bytes.starts_with(magic));
    assert!(is_arrows || outcome != Err(tensql_core::Error::new("the file is damaged")), "a reader panicked");
    outcome.is_ok()
}
