//! An expression whose columns' types are known.

use std::sync::Arc;

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::{Field, FieldRef};
use tensql_core::column::Rewrite;
use tensql_core::eval::export;
use tensql_core::kernels::Isa;
use tensql_core::threads::{run_all, with_threads};
use tensql_core::types::list_child;
use tensql_core::{Result, fault};

use crate::Node;
use crate::THREADS;
use crate::chunks::{aligned, sliced};
use crate::constants::repeated;
use crate::groups::Grouped;
use crate::nested::{Piece, as_groups, field_as_groups, pieces};
use crate::stages::{Stages, malformed};

enum Ending {
    Stage(usize),
    /// Stage 0, which touches no element and so takes whole chunks.
    References,
    Aggregate(Grouped),
}

/// An expression that has been checked and fused: a step for each of its [pieces], with the columns that it reads.
pub struct Plan(Vec<(Step, Vec<usize>)>);

impl Plan {
    /// Checks an expression against the fields of its inputs, of which there is at least one.
    pub fn new(nodes: &[Node], inputs: &[FieldRef]) -> Result<Self> {
        Isa::chosen()?;
        let (mut steps, mut fields) = (Vec::new(), inputs.to_vec());
        for Piece { nodes, columns } in pieces(nodes, inputs.len())? {
            let step = Step::new(&nodes, &columns.iter().map(|&column| fields[column].clone()).collect::<Vec<_>>())?;
            fields.push(field_as_groups(step.field()));
            steps.push((step, columns));
        }
        Ok(Self(steps))
    }

    /// The result's field, which has the name of the first input.
    pub fn field(&self) -> &FieldRef {
        self.0[self.0.len() - 1].0.field()
    }

    /// The result's chunks, from those of each input. An input of one row stands for every row.
    pub fn run(&self, inputs: &[Vec<ArrayRef>]) -> Result<Vec<ArrayRef>> {
        let (last, earlier) = self.0.split_last().expect("a plan has a step");
        let run = |(step, columns): &(Step, Vec<usize>), all: &[Vec<ArrayRef>]| {
            step.run(&columns.iter().map(|&column| all[column].clone()).collect::<Vec<_>>())
        };
        let mut all = inputs.to_vec();
        for step in earlier {
            let results = run(step, &all)?.into_iter().map(|results| as_groups(step.0.field(), results));
            all.push(results.collect::<Result<_>>()?);
        }
        run(last, &all)
    }
}

struct Step {
    stages: Stages,
    ending: Ending,
    export: Rewrite,
    /// The columns, as messages name them.
    columns: Vec<String>,
}

impl Step {
    fn new(nodes: &[Node], inputs: &[FieldRef]) -> Result<Self> {
        let name = inputs.first().ok_or_else(malformed)?.name();
        let (stages, ending, result) = match nodes.last().ok_or_else(malformed)? {
            Node::Call(op, arguments) if op.is_aggregate() => {
                let row = |lists: &FieldRef| {
                    Ok(Arc::new(
                        list_child(lists.data_type()).ok_or_else(malformed)?.as_ref().clone().with_name(lists.name()),
                    ))
                };
                let mut stages = Stages::bind(nodes, &inputs.iter().map(row).collect::<Result<Vec<_>>>()?)?;
                let grouped = Grouped::new(op, arguments, &mut stages)?;
                let result = Field::new(name, grouped.bound.output.clone(), true);
                (stages, Ending::Aggregate(grouped), result)
            }
            last => {
                let stages = Stages::bind(nodes, inputs)?;
                let result = stages.args(&[nodes.len() - 1])[0].field.as_ref().clone().with_name(name);
                (
                    stages,
                    if matches!(last, Node::References) { Ending::References } else { Ending::Stage(nodes.len() - 1) },
                    result,
                )
            }
        };
        let read = nodes.iter().filter_map(|node| if let Node::Input(index) = node { Some(*index) } else { None });
        let columns = read.map(|index| format!("'{}'", inputs[index].name())).collect();
        Ok(Self {
            stages,
            ending,
            export: export(&Arc::new(result.with_nullable(true)), tensql_core::types::Compact::RESULTS)?,
            columns,
        })
    }

    fn field(&self) -> &FieldRef {
        &self.export.field
    }

    fn run(&self, inputs: &[Vec<ArrayRef>]) -> Result<Vec<ArrayRef>> {
        let chunks = with_threads(*THREADS, || self.chunks(inputs)).map_err(|error| match self.columns.as_slice() {
            [] => error,
            [column] => fault!("{error} (column {column})"),
            columns => fault!("{error} (columns {})", columns.join(", ")),
        })?;
        Ok(if chunks.is_empty() { vec![new_empty_array(self.field().data_type())] } else { chunks })
    }

    fn chunks(&self, inputs: &[Vec<ArrayRef>]) -> Result<Vec<ArrayRef>> {
        let runs = aligned(inputs)?;
        let last = match &self.ending {
            Ending::Stage(last) => *last,
            Ending::References => {
                return runs.iter().map(|(_, arrays)| Ok(self.stages.run(arrays, &[0])?.remove(0))).collect();
            }
            Ending::Aggregate(grouped) => return grouped.run(&self.stages, &runs, &self.export),
        };
        let mut pieces = Vec::new();
        for (rows, arrays) in &runs {
            let step = self.stages.piece_rows(arrays);
            pieces.extend((0..*rows).step_by(step).map(|start| (arrays, start..(start + step).min(*rows))));
        }
        run_all(pieces, |(arrays, rows)| {
            let result = self.stages.run(&sliced(arrays, rows.clone()), &[last])?.remove(0);
            self.export.apply(&repeated(result, rows.len())?)
        })
    }
}
