//! Aggregates that keep their rows, sort them and join them into one tensor.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeBinaryArray, StructArray, new_empty_array, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Field, Fields};

use super::{Aggregate, Grouping};
use crate::column::{Lists, Rewrite, list_of, referenced_bytes};
use crate::types::ColumnType;
use crate::{Result, bail};

/// Each group's rows, as (batch, row).
type Located = Vec<Vec<(usize, usize)>>;

/// Joins groups. It is given the kept columns of each batch, and each group's rows in order as (batch, row).
type JoinRows = dyn Fn(&[&[ArrayRef]], &[Vec<(usize, usize)>]) -> Result<crate::column::Tensors> + Send + Sync;

/// What makes one joining aggregate.
#[derive(Clone)]
pub struct Join {
    /// What is kept of which input. Null rows are refused.
    pub kept: Vec<(usize, Rewrite)>,
    pub output: ColumnType,
    pub join: Arc<JoinRows>,
}

impl Join {
    fn row_fields(&self) -> Fields {
        let kept = self.kept.iter().map(|(_, kept)| kept.field.data_type().clone());
        kept.chain([DataType::LargeBinary])
            .enumerate()
            .map(|(index, part)| Field::new(index.to_string(), part, true))
            .collect()
    }

    /// A list of the group's rows: their kept columns, and last their sort keys.
    pub fn state_type(&self) -> DataType {
        DataType::new_large_list(DataType::Struct(self.row_fields()), true)
    }
}

struct Batch {
    rows: StructArray,
    keys: LargeBinaryArray,
    row_bytes: usize,
}

type Row = (Arc<Batch>, usize);

pub struct Joining {
    join: Join,
    groups: Vec<Vec<Row>>,
    bytes: usize,
}

impl Joining {
    pub fn new(join: Join) -> Self {
        Self { join, groups: Vec::new(), bytes: 0 }
    }

    fn grow(&mut self, count: usize) {
        self.groups.resize_with(count.max(self.groups.len()), Vec::new);
    }

    /// Adds the rows that `members` lists, as (row, group).
    fn add(&mut self, rows: StructArray, members: impl Iterator<Item = (usize, usize)>) {
        let keys = rows.column(rows.num_columns() - 1).as_binary().clone();
        let batch =
            Arc::new(Batch { row_bytes: referenced_bytes(&rows) / rows.len().max(1) + size_of::<Row>(), keys, rows });
        for (row, group) in members {
            self.bytes += batch.row_bytes;
            self.groups[group].push((batch.clone(), row));
        }
    }

    /// The batches that the first `count` groups refer to, and those groups as (batch, row).
    fn locate(&self, count: usize) -> (Vec<&StructArray>, Located) {
        let (mut batches, mut known) = (Vec::new(), HashMap::new());
        let mut groups = Vec::with_capacity(count);
        for rows in &self.groups[..count] {
            let mut located = Vec::with_capacity(rows.len());
            for (batch, row) in rows {
                let index = *known.entry(Arc::as_ptr(batch)).or_insert_with(|| {
                    batches.push(&batch.rows);
                    batches.len() - 1
                });
                located.push((index, *row));
            }
            groups.push(located);
        }
        (batches, groups)
    }
}

impl Aggregate for Joining {
    fn update(&mut self, inputs: &[ArrayRef], keys: Option<&ArrayRef>, grouping: Grouping) -> Result<()> {
        self.grow(grouping.total);
        let len = inputs[0].len();
        let mut columns =
            self.join.kept.iter().map(|(input, kept)| kept.apply(&inputs[*input])).collect::<Result<Vec<_>>>()?;
        if columns.iter().any(|column| column.null_count() > 0) {
            bail!(
                "a row is null, and skipping it would shift the rest against other columns; filter with WHERE x IS NOT NULL"
            );
        }
        columns.push(keys.cloned().unwrap_or_else(|| new_null_array(&DataType::LargeBinary, len)));
        self.add(
            StructArray::try_new(self.join.row_fields(), columns, None)?,
            (0..len).map(|row| (row, grouping.group(row))),
        );
        Ok(())
    }

    fn state(&mut self, count: usize) -> Result<ArrayRef> {
        self.grow(count);
        let (batches, groups) = self.locate(count);
        let batches: Vec<_> = batches.into_iter().map(|batch| batch as &dyn Array).collect();
        let rows = if batches.is_empty() {
            new_empty_array(&DataType::Struct(self.join.row_fields()))
        } else {
            interleave(&batches, &groups.concat())?
        };
        let ends = groups.iter().scan(0, |end, group| {
            *end += group.len();
            Some(*end)
        });
        list_of(&self.join.state_type(), std::iter::once(0).chain(ends), rows, None)
    }

    fn merge(&mut self, states: &ArrayRef, grouping: Grouping) -> Result<()> {
        self.grow(grouping.total);
        let lists = Lists::expect(states)?;
        let first = lists.start(0);
        let members =
            (0..lists.len).flat_map(|list| lists.range(list).map(move |row| (row - first, grouping.group(list))));
        self.add(lists.used_values().as_struct().clone(), members);
        Ok(())
    }

    fn finish(&mut self, count: usize) -> Result<ArrayRef> {
        self.grow(count);
        for rows in &mut self.groups[..count] {
            // The sort is stable, so rows without keys stay as they came.
            rows.sort_by(|(a, i), (b, j)| a.keys.value(*i).cmp(b.keys.value(*j)));
        }
        let (batches, groups) = self.locate(count);
        let batches: Vec<_> = batches.iter().map(|batch| batch.columns()).collect();
        (self.join.join)(&batches, &groups)?.into_stored()?.to_array(&self.join.output, &self.join.output.tagged())
    }

    fn forget(&mut self, count: usize) {
        self.bytes -= self.groups.drain(..count).flatten().map(|(batch, _)| batch.row_bytes).sum::<usize>();
        self.groups.shrink_to(2 * self.groups.len());
    }

    fn size(&self) -> usize {
        self.bytes + self.groups.capacity() * size_of::<Vec<Row>>()
    }
}
