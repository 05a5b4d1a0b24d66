//! The cells of the sweep in the core alone, on one thread, for tuning without building the wheel.
//!
//! `cargo bench -p tensql-core [-- names]` prints nanoseconds for each element. Names are those of layouts and jobs.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, BooleanArray, FixedSizeBinaryArray, Float32Array, Float64Array, Int64Array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field};
use tensql_core::Result;
use tensql_core::column::{BATCH_BYTES, Extents, Stored};
use tensql_core::eval::Grouping;
use tensql_core::ops::{Arg, Fused, find};
use tensql_core::types::{ColumnType, Constant, DType, Dim, TensorType};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Each input passes the cache.
const BYTES: usize = 96 << 20;
const ROUNDS: usize = 2;
const GROUPS: usize = 1000;

/// A name, a dtype, the fewest and the most positions, and `d`.
const LAYOUTS: [(&str, DType, [usize; 3]); 11] = [
    ("wide", DType::Float32, [64, 64, 768]),
    ("float16", DType::Float16, [64, 64, 768]),
    ("bfloat16", DType::BFloat16, [64, 64, 768]),
    ("float64", DType::Float64, [64, 64, 768]),
    ("uint8", DType::UInt8, [64, 64, 768]),
    ("narrow_8", DType::Float32, [4, 4, 8]),
    ("narrow_3", DType::Float32, [11, 11, 3]),
    ("ragged", DType::Float32, [16, 128, 256]),
    ("short", DType::Float32, [1, 15, 4]),
    ("int64", DType::Int64, [1, 15, 4]),
    ("one_row", DType::Float32, [4000, 4000, 6000]),
];

#[derive(Clone)]
enum Expr {
    X,
    Mask,
    Vector,
    Literal(Constant),
    Call(&'static str, Vec<Expr>),
}

impl<T: Into<Constant>> From<T> for Expr {
    fn from(value: T) -> Self {
        Self::Literal(value.into())
    }
}

macro_rules! call {
    ($name:ident($($arg:expr),*)) => { Expr::Call(concat!("tensor_", stringify!($name)), vec![$($arg.into()),*]) };
}

fn jobs(dtype: DType, [_, longest, d]: [usize; 3]) -> Vec<(&'static str, Expr)> {
    use Expr::{Mask, Vector, X};
    let half = Constant::List((0..d.div_ceil(2)).map(|at| (at * 7 % d).into()).collect());
    let deviation = call!(sqrt(call!(add(call!(var(X, "d")), 1e-5))));
    vec![
        ("scale", call!(add(call!(mul(X, 2)), 1))),
        ("standardise", call!(div(call!(sub(X, Vector)), Vector))),
        ("exp", call!(exp(X))),
        ("where", call!(where(call!(gt(X, 4)), X, 0))),
        ("cast", call!(cast(X, if dtype == DType::Float32 { "float16" } else { "float32" }))),
        ("sum_d", call!(sum(X, "d"))),
        ("max_d", call!(max(X, "d"))),
        ("argmax", call!(argmax(X, "d"))),
        ("std", call!(std(X, "d"))),
        ("norm", call!(norm(X, "d"))),
        ("softmax", call!(softmax(X, "d"))),
        ("normalize", call!(normalize(X, "d"))),
        ("layer_norm", call!(div(call!(sub(X, call!(mean(X, "d")))), deviation))),
        ("dot", call!(dot(X, Vector))),
        ("cosine", call!(cosine(X, Vector))),
        ("top_3", call!(top_k(X, "d", 3))),
        ("sum_pos", call!(sum(X, "pos"))),
        ("max_pos", call!(max(X, "pos"))),
        ("masked_mean", call!(mean(X, "pos", Mask))),
        ("centre", call!(sub(X, call!(mean(X, "pos"))))),
        ("cumsum", call!(cumsum(X, "pos"))),
        ("last", call!(select(X, "pos", -1))),
        ("take", call!(take(X, "d", half))),
        ("slice", call!(slice(X, "d", 0, d.div_ceil(2)))),
        ("concat", call!(concat(X, X, "d"))),
        ("swap", call!(swap(X, "pos", "d"))),
        ("pad", call!(pad(X, Constant::Struct(vec![("pos".to_owned(), (longest + 1).into())])))),
        ("mean_agg", call!(mean_agg(X, "pos"))),
        ("std_agg", call!(std_agg(X, "pos"))),
        ("max_agg", call!(max_agg(X, "pos"))),
        ("group_mean", call!(mean_agg(X, "pos"))),
    ]
}

/// Rows whose first sizes are `lengths`.
fn column(values: ArrayRef, dims: Vec<Dim>, lengths: &[usize]) -> Result<ArrayRef> {
    let inner: Vec<_> = dims[1..].iter().filter_map(|dim| dim.size).collect();
    let shapes =
        lengths.iter().flat_map(|&length| [length].into_iter().chain(inner.iter().copied()).map(|size| size as i32));
    let mut offsets = vec![0];
    for length in lengths {
        offsets.push(offsets[offsets.len() - 1] + (length * inner.iter().product::<usize>()) as i64);
    }
    let extents = Extents::new(dims.len(), offsets, shapes.collect::<Vec<_>>());
    let kind = ColumnType::from(TensorType::new(DType::of_elements(values.data_type()).expect("a dtype"), dims)?);
    Stored { values, len: lengths.len(), nulls: None, extents }.to_array(&kind, &kind.tagged())
}

fn values(count: usize, dtype: DType) -> Result<ArrayRef> {
    let mut random = fastrand::Rng::with_seed(0);
    let floats = Float32Array::from_iter_values((0..count).map(|_| 1.0 + random.f32() * 8.0));
    if dtype == DType::BFloat16 {
        let halves = floats.values().iter().map(|&float| half::bf16::from_f32(float).to_ne_bytes());
        return Ok(Arc::new(FixedSizeBinaryArray::try_from_iter(halves)?));
    }
    Ok(cast_with_options(&floats, &dtype.to_arrow(), &CastOptions { safe: false, ..Default::default() })?)
}

struct Batch {
    x: ArrayRef,
    mask: ArrayRef,
    vector: ArrayRef,
    groups: Vec<usize>,
    elements: usize,
}

fn batches(dtype: DType, [fewest, longest, d]: [usize; 3]) -> Result<Vec<Batch>> {
    let row_bytes = (fewest + longest) * d * dtype.width() / 2;
    let (rows, mut random) = ((BATCH_BYTES / row_bytes).max(1), fastrand::Rng::with_seed(1));
    let (pos, inner) = (Dim::new(Some("pos"), (fewest == longest).then_some(longest)), Dim::new(Some("d"), Some(d)));
    let batch = |_| {
        let lengths: Vec<_> = (0..rows).map(|_| random.usize(fewest..=longest)).collect();
        let count = lengths.iter().sum::<usize>();
        let mask = BooleanArray::from_iter((0..count).map(|_| Some(random.f32() < 0.8)));
        Ok(Batch {
            x: column(values(count * d, dtype)?, vec![pos.clone(), inner.clone()], &lengths)?,
            mask: column(Arc::new(mask), vec![pos.clone()], &lengths)?,
            vector: column(
                values(d, if dtype.width() == 8 { DType::Float64 } else { DType::Float32 })?,
                vec![inner.clone()],
                &[d],
            )?,
            groups: (0..rows).map(|_| random.usize(..GROUPS)).collect(),
            elements: count * d,
        })
    };
    (0..(BYTES / (rows * row_bytes)).max(1)).map(batch).collect()
}

/// The calls, fused, and their inputs from the left.
fn fuse(expr: &Expr, batch: &Batch, inputs: &mut Vec<(Option<Constant>, ArrayRef)>) -> Option<Fused> {
    let input = match expr {
        Expr::Call(name, args) => {
            let args = args.iter().map(|arg| fuse(arg, batch, inputs)).collect();
            return Some(Fused { op: find(name).expect("a function"), args });
        }
        Expr::X => (None, batch.x.clone()),
        Expr::Mask => (None, batch.mask.clone()),
        Expr::Vector => (None, batch.vector.clone()),
        Expr::Literal(constant) => {
            let array: ArrayRef = match *constant {
                Constant::Int(value) => Arc::new(Int64Array::from(vec![value as i64])),
                Constant::Float(value) => Arc::new(Float64Array::from(vec![value])),
                _ => arrow::array::new_null_array(&DataType::Utf8, 1),
            };
            (Some(constant.clone()), array)
        }
    };
    inputs.push(input);
    None
}

/// The seconds of the fastest round.
fn measure(expr: &Expr, batches: &[Batch], is_grouped: bool) -> Result<f64> {
    let inputs_of = |batch| {
        let mut inputs = Vec::new();
        (fuse(expr, batch, &mut inputs).expect("a job is a call"), inputs)
    };
    let (fused, inputs) = inputs_of(&batches[0]);
    let arg = |(constant, array): (_, ArrayRef)| Arg {
        field: Field::new("", array.data_type().clone(), true).into(),
        constant,
    };
    let args: Vec<_> = inputs.into_iter().map(arg).collect();
    let inputs: Vec<Vec<_>> =
        batches.iter().map(|batch| inputs_of(batch).1.into_iter().map(|(_, array)| array).collect()).collect();
    let round = || {
        let start = Instant::now();
        if fused.op.is_aggregate() {
            let mut aggregate = (fused.bind_aggregate(&args)?.start)();
            for (inputs, batch) in inputs.iter().zip(batches) {
                let grouping = Grouping { groups: Some(&batch.groups), total: GROUPS };
                aggregate.update(inputs, None, if is_grouped { grouping } else { Grouping::SINGLE })?;
            }
            black_box(aggregate.finish(if is_grouped { GROUPS } else { 1 })?);
        } else {
            let bound = fused.bind(&args)?;
            let export = tensql_core::eval::export(&Arc::new(bound.field.clone()), tensql_core::types::Compact::ALL)?;
            black_box(inputs.iter().map(|inputs| export.apply(&bound.run(inputs)?)).collect::<Result<Vec<_>>>()?);
        }
        Ok(start.elapsed().as_secs_f64())
    };
    (0..ROUNDS).try_fold(f64::INFINITY, |best, _| round().map(|seconds: f64| best.min(seconds)))
}

fn main() -> Result<()> {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|name| !name.starts_with("--")).collect();
    let chosen = |names: Vec<&'static str>| {
        let named: Vec<_> = names.iter().copied().filter(|name| wanted.iter().any(|wanted| wanted == name)).collect();
        if named.is_empty() { names } else { named }
    };
    let layouts = chosen(LAYOUTS.map(|layout| layout.0).into());
    let names = chosen(jobs(DType::Float32, [1; 3]).iter().map(|job| job.0).collect());
    let mut lines: Vec<_> = [""].iter().chain(&names).map(|name| format!("{name:12}")).collect();
    for (layout, dtype, sizes) in LAYOUTS.into_iter().filter(|layout| layouts.contains(&layout.0)) {
        let batches = batches(dtype, sizes)?;
        let elements: usize = batches.iter().map(|batch| batch.elements).sum();
        lines[0] += &format!("{layout:>9}");
        let jobs = jobs(dtype, sizes).into_iter().filter(|job| names.contains(&job.0));
        for (line, (job, expr)) in lines[1..].iter_mut().zip(jobs) {
            *line += &format!("{:9.2}", measure(&expr, &batches, job == "group_mean")? * 1e9 / elements as f64);
        }
    }
    println!("{}", lines.join("\n"));
    Ok(())
}
