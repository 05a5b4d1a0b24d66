//! A leaf of a fragment, whose rows come from outside it.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use serde::{Deserialize, Serialize};

use super::Expr;
use crate::Plan;

#[derive(Debug, Clone)]
pub(super) struct Input {
    pub source: Plan,
    /// Whether each task needs all of its partitions, and not only those of the task's own numbers.
    pub is_whole: bool,
}

#[derive(Debug)]
pub(super) struct InputExec {
    pub input: Input,
    properties: Arc<PlanProperties>,
}

impl InputExec {
    /// `source` gives the rows of `original`.
    pub fn plan(source: Plan, is_whole: bool, original: &Plan) -> Plan {
        Arc::new(Self { input: Input { source, is_whole }, properties: original.properties().clone() })
    }
}

/// What the planner knew of an input's rows. A shuffle keeps it true but forgets it, and windows rely on it.
#[derive(Serialize, Deserialize)]
pub(super) struct Facts {
    /// Each key, whether it descends, and whether nulls come first.
    orderings: Vec<Vec<(Vec<u8>, bool, bool)>>,
    equals: Vec<Vec<Vec<u8>>>,
    constants: Vec<Vec<u8>>,
    hashed: Option<Vec<Vec<u8>>>,
}

impl Facts {
    /// Leaves out what cannot be written.
    pub fn of(input: &InputExec, write: impl Fn(&Expr) -> Option<Vec<u8>>) -> Self {
        let known = &input.properties.eq_properties;
        let key = |key: &PhysicalSortExpr| Some((write(&key.expr)?, key.options.descending, key.options.nulls_first));
        Self {
            orderings: known.oeq_class().iter().map(|ordering| ordering.iter().map_while(key).collect()).collect(),
            equals: known.eq_group().iter().map(|class| class.iter().filter_map(&write).collect()).collect(),
            constants: known.constants().iter().filter_map(|constant| write(&constant.expr)).collect(),
            hashed: match &input.properties.partitioning {
                Partitioning::Hash(keys, _) => keys.iter().map(&write).collect(),
                _ => None,
            },
        }
    }

    pub fn into_plan(self, input: Input, schema: SchemaRef, read: impl Fn(&[u8]) -> Result<Expr>) -> Result<Plan> {
        let all = |exprs: &[Vec<u8>]| exprs.iter().map(|expr| read(expr)).collect::<Result<Vec<_>>>();
        let mut known = EquivalenceProperties::new(schema);
        for class in &self.equals {
            all(class)?.windows(2).try_for_each(|pair| known.add_equal_conditions(pair[0].clone(), pair[1].clone()))?;
        }
        known.add_constants(all(&self.constants)?.into_iter().map(Into::into))?;
        for ordering in self.orderings {
            let key = |(expr, descending, nulls_first): (Vec<u8>, _, _)| {
                Ok(PhysicalSortExpr::new(read(&expr)?, arrow::compute::SortOptions { descending, nulls_first }))
            };
            known.add_ordering(ordering.into_iter().map(key).collect::<Result<Vec<_>>>()?);
        }
        let count = input.source.output_partitioning().partition_count();
        let partitioning = match self.hashed {
            Some(keys) => Partitioning::Hash(all(&keys)?, count),
            None => Partitioning::UnknownPartitioning(count),
        };
        let properties = PlanProperties::new(known, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        Ok(Arc::new(InputExec { input, properties: Arc::new(properties) }))
    }
}

impl DisplayAs for InputExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for InputExec {
    fn name(&self) -> &str {
        "InputExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(&self, _: &mut dyn FnMut(&Expr) -> Result<TreeNodeRecursion>) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.source.execute(partition, context)
    }
}
