//! Writes and reads the operators of a fragment: DataFusion's through `datafusion-proto`, and ours here.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use arrow::datatypes::{Schema, SchemaRef};
use ballista_core::registry::BallistaFunctionRegistry;
use datafusion::common::{internal_datafusion_err, not_impl_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr_with_converter;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalPlanNodeExt, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::physical_expr_node::ExprType;
use datafusion_proto::protobuf::{self, PhysicalExprNode, PhysicalExtensionExprNode, PhysicalPlanNode};
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Expr;
use super::baggage::Baggage;
use super::functions::{Aggregate, Scalar, is_baggage};
use super::input::{Facts, Input, InputExec};
use crate::Plan;
use crate::plan::physical::{BatchSizeExec, OrderedMergeExec};
use crate::repairs::{Forget, ForgetExec};
use crate::store::{PortableScanExec, ScanRecipe};

/// The functions that every executor has. Ballista's own default leaves out those of lists and maps.
pub(super) static BUILT_IN: LazyLock<Arc<BallistaFunctionRegistry>> =
    LazyLock::new(|| Arc::new((&SessionStateBuilder::new_with_default_features().build()).into()));

/// A context that knows no more functions than an executor does.
pub(super) fn executor_context(config: SessionConfig) -> TaskContext {
    TaskContext::new(
        None,
        String::new(),
        config,
        BUILT_IN.scalar_functions.clone(),
        BUILT_IN.higher_order_functions.clone(),
        BUILT_IN.aggregate_functions.clone(),
        BUILT_IN.window_functions.clone(),
        Arc::default(),
    )
}

#[derive(Serialize, Deserialize)]
enum Operator {
    Input { number: usize, schema: Vec<u8>, facts: Facts },
    Scan { recipe: ScanRecipe, schema: Vec<u8>, condition: Option<Vec<u8>> },
    BatchSize(usize, Option<usize>),
    OrderedMerge,
    Forget(Forget),
}

#[derive(Serialize, Deserialize)]
enum Expression {
    Baggage(usize),
    /// The metadata of a call's result, which `datafusion-proto` drops. The call is its input.
    Metadata(HashMap<String, String>),
}

#[derive(Debug, Default)]
pub(super) struct Codec {
    pub baggage: Baggage,
    inputs: Mutex<Vec<Input>>,
}

impl Codec {
    pub fn new(baggage: Baggage, inputs: Vec<Input>) -> Self {
        Self { baggage, inputs: Mutex::new(inputs) }
    }

    /// The leaves of what has been written.
    pub fn inputs(&self) -> Vec<Input> {
        self.inputs.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn write(&self, plan: &Plan) -> Result<Vec<u8>> {
        Ok(self.execution_plan_to_proto(plan, self)?.encode_to_vec())
    }

    pub fn read(&self, bytes: &[u8], context: &TaskContext) -> Result<Plan> {
        let node = PhysicalPlanNode::decode(bytes).map_err(garbled)?;
        self.proto_to_execution_plan(&node, &PhysicalPlanDecodeContext::new(context, self))
    }

    fn write_expr(&self, expr: &Expr) -> Option<Vec<u8>> {
        Some(self.physical_expr_to_proto(expr, self).ok()?.encode_to_vec())
    }

    fn read_expr(&self, bytes: &[u8], schema: &Schema, context: &TaskContext) -> Result<Expr> {
        let node = PhysicalExprNode::decode(bytes).map_err(garbled)?;
        self.proto_to_physical_expr(&node, schema, &PhysicalPlanDecodeContext::new(context, self))
    }
}

pub(super) fn garbled(cause: impl std::fmt::Display) -> DataFusionError {
    internal_datafusion_err!("a plan could not be passed on: {cause}")
}

fn write(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_allocvec(value).map_err(garbled)
}

fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(garbled)
}

pub(super) fn write_schema(schema: &Schema) -> Result<Vec<u8>> {
    Ok(protobuf::Schema::try_from(schema).map_err(garbled)?.encode_to_vec())
}

pub(super) fn read_schema(bytes: &[u8]) -> Result<SchemaRef> {
    Ok(Arc::new(Schema::try_from(&protobuf::Schema::decode(bytes).map_err(garbled)?).map_err(garbled)?))
}

/// A function that goes by its name alone must be the very one that executors have under that name.
fn check_is_built_in<F: PartialEq>(functions: &HashMap<String, Arc<F>>, name: &str, function: &F) -> Result<()> {
    match functions.get(name) {
        Some(known) if **known == *function => Ok(()),
        _ => not_impl_err!("executors lack the function {name}"),
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(&self, node: Plan, out: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        *out = write(&if let Some(leaf) = node.downcast_ref::<InputExec>() {
            let mut inputs = self.inputs.lock().unwrap_or_else(PoisonError::into_inner);
            inputs.push(leaf.input.clone());
            let facts = Facts::of(leaf, |expr| self.write_expr(expr));
            Operator::Input { number: inputs.len() - 1, schema: write_schema(&leaf.schema())?, facts }
        } else if let Some(scan) = node.downcast_ref::<PortableScanExec>() {
            // The plan has its own filter too, so a condition that cannot travel may be left out.
            let condition = scan.condition.as_ref().and_then(|condition| self.write_expr(condition));
            Operator::Scan { recipe: scan.recipe.clone(), schema: write_schema(&scan.schema())?, condition }
        } else if let Some(sized) = node.downcast_ref::<BatchSizeExec>() {
            Operator::BatchSize(sized.rows, sized.cut_at)
        } else if node.is::<OrderedMergeExec>() {
            Operator::OrderedMerge
        } else if let Some(forget) = node.downcast_ref::<ForgetExec>() {
            Operator::Forget(forget.what)
        } else {
            return not_impl_err!("executors lack the operator {}", node.name());
        })?;
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let only = || inputs.first().cloned().ok_or_else(|| garbled("an operator lacks its input"));
        Ok(match read(bytes)? {
            Operator::Input { number, schema, facts } => {
                let input = self.inputs().get(number).cloned().ok_or_else(|| garbled("a fragment lacks an input"))?;
                let schema = read_schema(&schema)?;
                facts.into_plan(input, schema.clone(), |expr| self.read_expr(expr, &schema, context))?
            }
            Operator::Scan { recipe, schema, condition } => {
                let schema = read_schema(&schema)?;
                let filtered = schema.project(&recipe.filtered)?;
                let condition =
                    condition.map(|condition| self.read_expr(&condition, &filtered, context)).transpose()?;
                Arc::new(PortableScanExec::new(recipe, condition, schema, only()?))
            }
            Operator::BatchSize(rows, cut_at) => Arc::new(BatchSizeExec { input: only()?, rows, cut_at }),
            Operator::OrderedMerge => Arc::new(OrderedMergeExec::new(only()?)),
            Operator::Forget(what) => Arc::new(ForgetExec::new(only()?, what)),
        })
    }

    fn try_encode_udf(&self, udf: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
        match Scalar::of(udf, &self.baggage) {
            Some(ours) => write(&ours).map(|bytes| *out = bytes),
            None => check_is_built_in(&BUILT_IN.scalar_functions, udf.name(), udf),
        }
    }

    fn try_decode_udf(&self, _: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        read::<Scalar>(bytes)?.into_udf(&self.baggage).map(Arc::new)
    }

    fn try_encode_udaf(&self, udaf: &AggregateUDF, out: &mut Vec<u8>) -> Result<()> {
        match Aggregate::of(udaf, &self.baggage) {
            Some(ours) => write(&ours).map(|bytes| *out = bytes),
            None => check_is_built_in(&BUILT_IN.aggregate_functions, udaf.name(), udaf),
        }
    }

    fn try_decode_udaf(&self, _: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        read::<Aggregate>(bytes)?.into_udaf(&self.baggage).map(Arc::new)
    }

    fn try_encode_udwf(&self, udwf: &WindowUDF, _: &mut Vec<u8>) -> Result<()> {
        check_is_built_in(&BUILT_IN.window_functions, udwf.name(), udwf)
    }

    fn try_encode_higher_order_function(&self, function: &HigherOrderUDF, _: &mut Vec<u8>) -> Result<()> {
        check_is_built_in(&BUILT_IN.higher_order_functions, function.name(), function)
    }
}

impl PhysicalProtoConverterExtension for Codec {
    fn execution_plan_to_proto(&self, plan: &Plan, codec: &dyn PhysicalExtensionCodec) -> Result<PhysicalPlanNode> {
        PhysicalPlanNode::try_from_physical_plan_with_converter(plan.clone(), codec, self)
    }

    fn proto_to_execution_plan(&self, node: &PhysicalPlanNode, context: &PhysicalPlanDecodeContext) -> Result<Plan> {
        self.default_proto_to_execution_plan(node, context)
    }

    fn physical_expr_to_proto(&self, expr: &Expr, codec: &dyn PhysicalExtensionCodec) -> Result<PhysicalExprNode> {
        let ours = |expression, inputs| {
            let node = PhysicalExtensionExprNode { expr: write(&expression)?, inputs };
            Ok(PhysicalExprNode { expr_id: None, expr_type: Some(ExprType::Extension(node)) })
        };
        if is_baggage(expr) {
            return ours(Expression::Baggage(self.baggage.pack_expr(expr)), Vec::new());
        }
        let node = serialize_physical_expr_with_converter(expr, codec, self)?;
        match expr.downcast_ref::<ScalarFunctionExpr>().map(|call| call.return_field(&Schema::empty())).transpose()? {
            Some(field) if !field.metadata().is_empty() => {
                ours(Expression::Metadata(field.metadata().clone()), vec![node])
            }
            _ => Ok(node),
        }
    }

    fn proto_to_physical_expr(
        &self,
        node: &PhysicalExprNode,
        schema: &Schema,
        context: &PhysicalPlanDecodeContext,
    ) -> Result<Expr> {
        let Some(ExprType::Extension(ours)) = &node.expr_type else {
            return self.default_proto_to_physical_expr(node, schema, context);
        };
        let metadata = match read(&ours.expr)? {
            Expression::Baggage(number) => return self.baggage.expr(number),
            Expression::Metadata(metadata) => metadata,
        };
        let call = ours.inputs.first().map(|call| self.proto_to_physical_expr(call, schema, context)).transpose()?;
        let call = call.as_ref().and_then(|call| call.downcast_ref::<ScalarFunctionExpr>());
        let call = call.ok_or_else(|| garbled("metadata lacks its call"))?;
        let field = call.return_field(schema)?.as_ref().clone().with_metadata(metadata);
        let (udf, options) = (Arc::new(call.fun().clone()), context.task_ctx().session_config().options().clone());
        Ok(Arc::new(ScalarFunctionExpr::new(call.name(), udf, call.args().to_vec(), Arc::new(field), options)))
    }
}
