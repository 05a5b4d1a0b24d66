//! docs/functions.md is what the registry says. `UPDATE_DOCS=1 cargo test reference` writes it.

use std::fmt::Write;

const PATH: &str = "docs/functions.md";

const INTRODUCTION: &str = "\
# Function reference

<!-- Generated from the registry by `UPDATE_DOCS=1 cargo test reference`. The tests run every example. -->

[Tensors in SQL](tensors.md) has the rules that all of these share, and [Stores](stores.md) has `read_tensors` and \
`unbatch`. Indices and positions start at 0, unlike those of SQL's own lists, and negative ones count from the end.
";

fn reference() -> String {
    let mut page = INTRODUCTION.to_owned();
    page += "\n| Section | Functions |\n|---|---|\n";
    for (heading, files) in tensql_core::ops::SECTIONS {
        let links: Vec<_> = files.iter().copied().flatten().map(|op| format!("[{0}](#{0})", op.name)).collect();
        _ = writeln!(page, "| {heading} | {} |", links.join(", "));
    }
    for (heading, files) in tensql_core::ops::SECTIONS {
        _ = writeln!(page, "\n## {heading}");
        for op in files.iter().copied().flatten() {
            let (call, gives) = op.example;
            _ = writeln!(page, "\n### {}\n\n`{}`\n\n{}", op.name, op.signature(), op.doc.trim());
            _ = writeln!(page, "\n```sql\nSELECT {call};\n-- {}\n```", gives.replace('\n', "\n-- "));
        }
    }
    page
}

#[test]
fn the_function_reference_is_up_to_date() {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PATH, reference()).unwrap();
    }
    assert!(
        std::fs::read_to_string(PATH).unwrap() == reference(),
        "{PATH} is stale; run UPDATE_DOCS=1 cargo test reference"
    );
}
