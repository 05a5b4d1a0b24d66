//! Products of every vector of one table with every vector of another, as products of matrices.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{filter, is_not_null, take};
use arrow::datatypes::{Field, FieldRef};
use datafusion::logical_expr::ScalarUDF;
use tensql_core::Result;
use tensql_core::column::{Extents, Stored, with_nulls};
use tensql_core::ops::{Arg, Bound, Op, Property};
use tensql_core::types::{ColumnType, Dim, TensorType};

use super::shelf::is_large;
use super::udf::{Function, TensorUdf};

/// The operation of a call that takes two large vectors of one fixed size, with their elements in one order. They are
/// floats, because a product of integers may overflow in a pair that the query guards against.
pub(crate) fn pairwise(udf: &ScalarUDF, fields: &[FieldRef]) -> Option<&'static Op> {
    let (Function::Op(op), [a, b]) = (&TensorUdf::of(udf)?.function, fields) else { return None };
    let vector = |field: &FieldRef| {
        let column = ColumnType::from_tag(field.data_type())
            .ok()?
            .filter(|column| column.fixed_size().is_some() && column.tensor.dtype().is_float() && is_large(field))?;
        if let [dim] = column.tensor.dims() { Some(dim.clone()) } else { None }
    };
    let (a, b) = (vector(a)?, vector(b)?);
    let is_in_order = a.order_for(&b, 0, String::new) == Ok(None);
    (op.is(Property::Pairwise) && a.size == b.size && is_in_order).then_some(op)
}

/// Some vectors as a matrix, for other vectors to meet.
pub(crate) struct Stacked {
    /// With the matrix, unless all the vectors are null.
    product: Option<(Bound, ArrayRef)>,
    /// Each vector's place among those that are not null, if any is.
    places: Option<UInt32Array>,
    others: [ColumnType; 2],
}

impl Stacked {
    /// `vectors` has the type `own`, and those that it will meet the type `other`.
    pub fn new(op: &'static Op, vectors: &ArrayRef, own: &Field, other: &Field) -> Result<Self> {
        let typed = |field| ColumnType::declared(field)?.ok_or_else(|| tensql_core::fault!("expected a vector"));
        let (own, other) = (typed(own)?, typed(other)?);
        let valid = is_not_null(vectors)?;
        let (count, size) = (valid.true_count(), own.fixed_size());
        let named = |like: &ColumnType, dims| TensorType::new(like.tensor.dtype(), dims).map(ColumnType::from);
        let vector = named(&other, vec![Dim::new(Some("d"), size)])?;
        let matrix = named(&own, vec![Dim::new(Some("pair"), Some(count)), Dim::new(Some("d"), size)])?;
        let product = || {
            let extents = Extents::Uniform(vec![count, size.unwrap_or_default()]);
            let values = Stored::read(&filter(vectors, &valid)?, &own)?.values;
            let array = Stored { values, len: 1, nulls: None, extents }.to_array(&matrix, &matrix.tagged())?;
            let arg =
                |column: &ColumnType| Arg { field: Arc::new(Field::new("", column.tagged(), true)), constant: None };
            Result::<_>::Ok((op.bind_scalar(&[arg(&vector), arg(&matrix)])?, array))
        };
        let mut next = 0..;
        let places =
            (count < vectors.len()).then(|| valid.values().iter().map(|is| is.then(|| next.next())?).collect());
        Ok(Self { product: (count > 0).then(product).transpose()?, places, others: [other, vector] })
    }

    /// For each of `others` in turn, its result with each vector. `None` if all are null.
    pub fn meet(&self, others: &ArrayRef) -> Result<Option<ArrayRef>> {
        let Some((bound, matrix)) = &self.product else { return Ok(None) };
        let [given, vector] = &self.others;
        let others = Stored::read(others, given)?.to_array(vector, &vector.tagged())?;
        let results = bound.run(&[others, matrix.clone()])?;
        let results = results.as_fixed_size_list();
        let width = results.value_length() as usize;
        let values = with_nulls(results.values(), results.nulls().map(|nulls| nulls.expand(width)).as_ref())?;
        let Some(places) = &self.places else { return Ok(Some(values)) };
        let of_row = |row: usize| places.iter().map(move |place| Some((row * width) as u32 + place?));
        Ok(Some(take(&values, &(0..results.len()).flat_map(of_row).collect::<UInt32Array>(), None)?))
    }
}
