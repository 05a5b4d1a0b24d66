//! Checks tensors, and structs of them, against a spec.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Int64Builder, ListBuilder, StringArray, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};

use super::structs::{field_along, nested_fields, struct_fields};
use super::{Args, Bound};
use crate::column::{Lists, Stored, list_of};
use crate::eval::layout::{Check, FieldLayout, Found, Node, Shape};
use crate::eval::limits::breaches;
use crate::types::{ColumnType, Content, Spec, describe, list_child};
use crate::{Result, bail, suggestion};

ops! {
    /// Whether the fields of a struct share one batch shape before the intrinsic shapes that the spec gives them:
    /// `{structured_type, batch_shape, fields, mismatch_reason}`. `structured_type` is SINGLE, BATCHED or
    /// UNSTRUCTURED. `fields` lists `{name, path, dtype, shape, batch_shape, mismatch_reason}`. Dtypes and values are not checked.
    tensor_layout(s: Data, spec: Constant) = Scalar(layout),
    is [Infallible, Places],
    methods [layout(spec)],
    example "tensor_layout({id: [7, 8], pos: [[1, 2, 3], [4, 5, 6]]}, '{id: [], pos: [3]}')['batch_shape']" => "[2]";

    /// Whether a tensor, or a struct of them, has exactly the shapes of the spec, with no batch dimensions before
    /// them, and the dtypes, names, labels and values that the spec allows.
    tensor_matches(x: Data, spec: Constant) = Scalar(matches),
    is [Infallible],
    methods [matches(spec)],
    example "tensor_matches({x: [[1, 2, 3]], y: [4, 5]}, '{x: [n, 3], y: [n]}')" => "false";

    /// Why `tensor_matches` is false, or NULL if it is not.
    tensor_mismatch(x: Data, spec: Constant) = Scalar(mismatch),
    is [Infallible],
    methods [mismatch(spec)],
    example "tensor_mismatch({x: [[1, 2, 3]], y: [4, 5]}, '{x: [n, 3], y: [n]}')" => "y has shape (2,), not (n=1,)";

    /// `x` itself if it matches the spec, as in `tensor_matches`, and otherwise an error that says what differs.
    tensor_check(x: Data, spec: Constant) = Scalar(check),
    methods [check(spec)],
    example "tensor_check(tensor([1, 2], ['pos']), 'int64[pos=?]')" => "int64[pos=2] [1, 2]";
}

/// A spec, and the tensors of the column that it speaks of.
struct Checker {
    root: Node,
    tensors: Vec<Leaf>,
}

/// Text and timestamps, and lists of them, count as tensors of `bool`.
struct Leaf {
    /// Those of the fields that lead to it.
    positions: Vec<usize>,
    path: String,
    column: ColumnType,
    spec: Spec,
}

impl Leaf {
    /// Adds a field to `tensors`, if it is of the spec's kind.
    fn find(positions: &[usize], path: &str, field: &Field, spec: &Spec, tensors: &mut Vec<Self>) -> Result<Found> {
        let mut levels = vec![field.data_type()];
        while let Some(item) = list_child(levels[levels.len() - 1]) {
            levels.push(item.data_type());
        }
        let innermost = match levels[levels.len() - 1] {
            DataType::Dictionary(_, values) => values,
            plain => plain,
        };
        let as_bools = levels[1..].iter().fold(DataType::Boolean, |item, _| DataType::new_large_list(item, true));
        let marks = |is_kind: bool| {
            ColumnType::inferred(&Field::new("", as_bools, true)).map(|column| column.filter(|_| is_kind))
        };
        let (column, kind) = match spec.content {
            Content::Text => (marks(innermost.is_string())?, "text"),
            Content::Timestamp => (marks(matches!(innermost, DataType::Timestamp(..)))?, "a timestamp"),
            _ => (ColumnType::inferred(field)?, "a tensor"),
        };
        let Some(column) = column else { return Ok(Found::Unusable(format!("is {}, not {kind}", describe(field)))) };
        tensors.push(Self {
            positions: positions.to_vec(),
            path: path.to_owned(),
            column: column.clone(),
            spec: spec.clone(),
        });
        Ok(Found::Tensor(tensors.len() - 1, column))
    }

    fn outline(&self, array: &ArrayRef) -> Result<Stored> {
        let own = field_along(array, &self.positions)?;
        let is_numbers = matches!(self.spec.content, Content::Elements(_));
        Stored::outline(&if is_numbers { own } else { marks(&own)? }, &self.column)
    }
}

/// The same lists and nulls, around `bool`s.
fn marks(array: &ArrayRef) -> Result<ArrayRef> {
    if list_child(array.data_type()).is_none() {
        return Ok(Arc::new(BooleanArray::new(
            arrow::buffer::BooleanBuffer::new_unset(array.len()),
            array.logical_nulls(),
        )));
    }
    let lists = Lists::expect(array)?;
    let (items, offsets) =
        (marks(&lists.used_values())?, (0..lists.len + 1).map(|row| lists.start(row) - lists.start(0)));
    list_of(&DataType::new_large_list(items.data_type().clone(), true), offsets, items, lists.nulls.clone())
}

type Nested = [(String, Vec<usize>, FieldRef)];

impl Checker {
    fn new(args: &Args) -> Result<Self> {
        let (field, text) = (args.field(0), args.constant(1).as_text()?);
        let spec: Spec = text
            .parse()
            .map_err(|error: crate::Error| error.context(format_args!("the spec for {}", describe(field))))?;
        let (mut tensors, path) =
            (Vec::new(), if matches!(spec.content, Content::Elements(_)) { "the tensor" } else { "the value" });
        let found = match (&spec.content, struct_fields(field)?) {
            (Content::Fields(specs), Some(_)) => Found::Fields(nodes(specs, "", &nested_fields(field)?, &mut tensors)?),
            (Content::Fields(_), None) => bail!("the spec is that of a struct, but the value is {}", describe(field)),
            (Content::Elements(_), _) => {
                args.column(0).and_then(|_| Leaf::find(&[], path, field, &spec, &mut tensors))?
            }
            _ => Leaf::find(&[], path, field, &spec, &mut tensors)?,
        };
        Ok(Self { root: Node { name: String::new(), path: path.to_owned(), spec, found }, tensors })
    }

    /// One result for each row that is not null. Rows with the shapes of the one before share its result.
    fn each_row<T>(&self, array: &ArrayRef, result: impl Fn(&[Shape]) -> T) -> Result<Vec<Option<Arc<T>>>> {
        let stored = self.tensors.iter().map(|leaf| leaf.outline(array)).collect::<Result<Vec<_>>>()?;
        let mut last: Option<(Vec<_>, Arc<T>)> = None;
        let row = |row| {
            let shape = |(stored, Leaf { column, .. }): (&Stored, &Leaf)| match (
                stored.is_valid(row),
                stored.has_null_element(row),
            ) {
                (false, _) => Err("is null"),
                (_, true) => Err("has a null element"),
                _ => Ok(column.order.iter().map(|&axis| stored.extents.size(row, axis)).collect()),
            };
            let shapes: Vec<_> = array.is_valid(row).then(|| stored.iter().zip(&self.tensors).map(shape).collect())?;
            last.take_if(|(known, _)| *known != shapes);
            Some(last.get_or_insert_with(|| (shapes.clone(), Arc::new(result(&shapes)))).1.clone())
        };
        Ok((0..array.len()).map(row).collect())
    }

    fn mismatches(&self, array: &ArrayRef) -> Result<StringArray> {
        let rows = self.each_row(array, |shapes| {
            let mut reasons = Vec::new();
            Check::new(shapes).differences(&self.root, &[], &mut reasons);
            reasons.join("; ")
        })?;
        let limited = self.tensors.iter().filter(|leaf| leaf.spec.is_finite || leaf.spec.range.is_some());
        let values =
            limited.map(|leaf| Ok((leaf, breaches(&field_along(array, &leaf.positions)?, &leaf.column, &leaf.spec)?)));
        let values = values.collect::<Result<Vec<_>>>()?;
        let reasons = |(row, shapes): (usize, &Option<Arc<String>>)| {
            let mut reasons = Vec::from_iter(Some(shapes.as_deref()?).filter(|reason| !reason.is_empty()).cloned());
            reasons.extend(
                values.iter().filter_map(|(leaf, rows)| Some(format!("{} {}", leaf.path, rows[row].as_ref()?))),
            );
            (!reasons.is_empty()).then(|| reasons.join("; "))
        };
        Ok(rows.iter().enumerate().map(reasons).collect())
    }
}

/// Fields are found by their dotted paths, so a column called `p.id` meets the spec `{p: {id: …}}`.
fn nodes(specs: &[(String, Spec)], prefix: &str, fields: &Nested, tensors: &mut Vec<Leaf>) -> Result<Vec<Node>> {
    let node = |(name, spec): &(String, Spec)| {
        let (path, below) = (format!("{prefix}{name}"), format!("{prefix}{name}."));
        let found = match (&spec.content, &fields.iter().filter(|(known, ..)| *known == path).collect::<Vec<_>>()[..]) {
            (_, [_, _, ..]) => bail!("more than one field has the path '{path}'"),
            (Content::Fields(_), [(_, _, field)]) if struct_fields(field)?.is_none() => {
                Found::Unusable(format!("is {}, not a struct", describe(field)))
            }
            (Content::Fields(inner), own)
                if !own.is_empty() || fields.iter().any(|(known, ..)| known.starts_with(&below)) =>
            {
                Found::Fields(nodes(inner, &below, fields, tensors)?)
            }
            (_, [(_, positions, field)]) => Leaf::find(positions, &path, field, spec, tensors)?,
            _ => Found::Unusable(format!(
                "is missing{}",
                suggestion(&path, fields.iter().map(|(known, ..)| known.as_str())).replacen(';', ",", 1)
            )),
        };
        Ok(Node { name: name.clone(), path, spec: spec.clone(), found })
    };
    specs.iter().map(node).collect()
}

/// How a struct of this type differs from the spec of one, whatever its rows are.
pub fn mismatch_of_type(field: &FieldRef, spec: &Spec) -> Result<Option<String>> {
    let Content::Fields(specs) = &spec.content else { bail!("the spec is not that of a struct") };
    let found = Found::Fields(nodes(specs, "", &nested_fields(field)?, &mut Vec::new())?);
    let (root, mut reasons) =
        (Node { name: String::new(), path: String::new(), spec: spec.clone(), found }, Vec::new());
    Check::new(&[]).differences(&root, &[], &mut reasons);
    Ok(Some(reasons.join("; ")).filter(|reasons| !reasons.is_empty()))
}

fn mismatch(args: &Args) -> Result<Bound> {
    let checker = Checker::new(args)?;
    Ok(Bound::new(DataType::Utf8, move |inputs| Ok(Arc::new(checker.mismatches(&inputs[0])?))))
}

fn matches(args: &Args) -> Result<Bound> {
    let checker = Checker::new(args)?;
    Ok(Bound::new(DataType::Boolean, move |inputs| {
        let reasons = checker.mismatches(&inputs[0])?;
        Ok(Arc::new(BooleanArray::new(
            (0..reasons.len()).map(|row| reasons.is_null(row)).collect(),
            inputs[0].nulls().cloned(),
        )))
    }))
}

fn check(args: &Args) -> Result<Bound> {
    let (checker, described) = (Checker::new(args)?, describe(args.field(0)));
    let fail = move |reasons: &str| crate::fault!("{described} does not match the spec: {reasons}");
    // Where the types fix every shape, no row need be seen.
    if let Some(shapes) =
        checker.tensors.iter().map(|leaf| leaf.column.tensor.fixed_shape().map(Ok)).collect::<Option<Vec<_>>>()
    {
        let mut reasons = Vec::new();
        Check::new(&shapes).differences(&checker.root, &[], &mut reasons);
        if !reasons.is_empty() {
            return Err(fail(&reasons.join("; ")));
        }
    }
    let checked = move |array: &ArrayRef| {
        checker.mismatches(array)?.iter().flatten().next().map_or_else(|| Ok(array.clone()), |reason| Err(fail(reason)))
    };
    Ok(crate::column::Rewrite::new(args.field(0).as_ref().clone(), checked).into())
}

fn shapes<'a>(shapes: impl Iterator<Item = Option<&'a Vec<usize>>>) -> ArrayRef {
    let mut lists = ListBuilder::new(Int64Builder::new());
    shapes.for_each(|shape| lists.append_option(shape.map(|shape| shape.iter().map(|&size| Some(size as i64)))));
    Arc::new(lists.finish())
}

fn texts<'a>(texts: impl Iterator<Item = Option<&'a str>>) -> ArrayRef {
    Arc::new(texts.collect::<StringArray>())
}

fn struct_of<const N: usize>(
    columns: [(&str, ArrayRef); N],
    nulls: Option<arrow::buffer::NullBuffer>,
) -> Result<ArrayRef> {
    let fields: Fields =
        columns.iter().map(|(name, column)| Field::new(*name, column.data_type().clone(), true)).collect();
    Ok(Arc::new(StructArray::try_new(fields, columns.into_iter().map(|(_, column)| column).collect(), nulls)?))
}

type Layout = (Result<Vec<usize>, String>, Vec<FieldLayout>);

fn layouts(rows: &[Option<Arc<Layout>>]) -> Result<ArrayRef> {
    let fields = || rows.iter().flatten().flat_map(|row| &row.1);
    let all_fields = struct_of(
        [
            ("name", texts(fields().map(|field| Some(field.name.as_str())))),
            ("path", texts(fields().map(|field| Some(field.path.as_str())))),
            ("dtype", texts(fields().map(|field| field.dtype.map(|dtype| dtype.name())))),
            ("shape", shapes(fields().map(|field| field.shape.as_ref()))),
            ("batch_shape", shapes(fields().map(|field| field.batch_shape.as_ref()))),
            ("mismatch_reason", texts(fields().map(|field| field.reason.as_deref()))),
        ],
        None,
    )?;
    let mut offsets = vec![0];
    rows.iter()
        .enumerate()
        .for_each(|(index, row)| offsets.push(offsets[index] + row.as_ref().map_or(0, |row| row.1.len())));
    let nulls = Some(rows.iter().map(Option::is_some).collect::<arrow::buffer::NullBuffer>());
    let outcomes = || rows.iter().map(|row| row.as_ref().map(|row| &row.0));
    let kind = |outcome: &Result<Vec<usize>, String>| {
        outcome.as_ref().map_or("UNSTRUCTURED", |batch| if batch.is_empty() { "SINGLE" } else { "BATCHED" })
    };
    let kind_of_list = DataType::new_list(all_fields.data_type().clone(), true);
    struct_of(
        [
            ("structured_type", texts(outcomes().map(|outcome| outcome.map(kind)))),
            ("batch_shape", shapes(outcomes().map(|outcome| outcome?.as_ref().ok()))),
            ("fields", list_of(&kind_of_list, offsets.into_iter(), all_fields, nulls.clone())?),
            ("mismatch_reason", texts(outcomes().map(|outcome| outcome?.as_ref().err().map(String::as_str)))),
        ],
        nulls,
    )
}

fn layout(args: &Args) -> Result<Bound> {
    let checker = Checker::new(args)?;
    let (Found::Fields(nodes), []) = (checker.root.found.clone(), &checker.root.spec.dims[..]) else {
        bail!("the spec for {} must be a struct with no shape after it, as in {{pos: [3]}}", describe(args.field(0)));
    };
    Ok(Bound::new(layouts(&[])?.data_type().clone(), move |inputs| {
        layouts(&checker.each_row(&inputs[0], |shapes| {
            let mut fields = Vec::new();
            (Check::new(shapes).layout(&nodes, &mut fields), fields)
        })?)
    }))
}
