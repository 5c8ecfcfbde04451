//! CEL as an API server offers it: the environment, Kubernetes' quantity functions, and compiling within limits.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::common::ast::{EntryExpr, Expr, IdedExpr};
use cel::extractors::This;
use cel::{Context, Env, ExecutionError, Program, Value as Cel};
use serde_json::Value;

use crate::api::quantity::Quantity;

/// The evaluator has no cost limit, so the size of an expression stands in for one.
const LENGTH_LIMIT: usize = 10_000;
const LOOP_DEPTH_LIMIT: usize = 3;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    env.add_extension(cel::extensions::strings).expect("it adds new names only");
    Arc::new(env)
});

#[derive(Debug, PartialEq, Eq)]
struct CelQuantity(Quantity);

impl cel::objects::Opaque for CelQuantity {
    fn runtime_type_name(&self) -> &str {
        "kubernetes.Quantity"
    }
}

fn amount(value: &Cel) -> Result<i128, ExecutionError> {
    let found = if let Cel::Opaque(opaque) = value { opaque.downcast_ref::<CelQuantity>() } else { None };
    found.map(|quantity| quantity.0.0).ok_or_else(|| ExecutionError::function_error("quantity", "not a quantity"))
}

pub fn context() -> Result<Context<'static, 'static>, cel::DeclarationError> {
    let mut context = Context::with_env(ENV.clone());
    // The server holds every quantity as text, even one that the manifest writes as a number.
    let parse = |value: &Cel| match value {
        Cel::String(text) => Quantity::parse(text),
        Cel::Int(whole) => Some(Quantity::units(*whole)),
        Cel::Float(float) => Quantity::parse(&float.to_string()),
        _ => None,
    };
    context.add_function("quantity", move |value: Cel| {
        let parsed = parse(&value).ok_or_else(|| ExecutionError::function_error("quantity", "not a quantity"))?;
        Ok::<_, ExecutionError>(Cel::Opaque(Arc::new(CelQuantity(parsed))))
    })?;
    context.add_function("isQuantity", move |value: Cel| parse(&value).is_some())?;
    context.add_function("isLessThan", |This(this): This<Cel>, other: Cel| {
        Ok::<_, ExecutionError>(amount(&this)? < amount(&other)?)
    })?;
    context.add_function("isGreaterThan", |This(this): This<Cel>, other: Cel| {
        Ok::<_, ExecutionError>(amount(&this)? > amount(&other)?)
    })?;
    context.add_function("compareTo", |This(this): This<Cel>, other: Cel| {
        Ok::<_, ExecutionError>(amount(&this)?.cmp(&amount(&other)?) as i64)
    })?;
    Ok(context)
}

/// JSON's whole numbers are CEL's `int`. Left to serde they would be `uint`, which does not mix with literals.
pub fn to_cel(value: &Value) -> Cel {
    match value {
        Value::Null => Cel::Null,
        Value::Bool(flag) => Cel::Bool(*flag),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => Cel::Int(whole),
            None => Cel::Float(number.as_f64().unwrap_or_default()),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(list) => list.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(map) => {
            map.iter().map(|(key, value)| (key.clone(), to_cel(value))).collect::<HashMap<_, _>>().into()
        }
    }
}

fn loop_depth(expression: &IdedExpr) -> usize {
    let deepest = |parts: Vec<&IdedExpr>| parts.into_iter().map(loop_depth).max().unwrap_or(0);
    match &expression.expr {
        Expr::Comprehension(each) => loop_depth(&each.iter_range).max(1 + loop_depth(&each.loop_step)),
        Expr::Call(call) => deepest(call.target.as_deref().into_iter().chain(&call.args).collect()),
        Expr::List(list) => deepest(list.elements.iter().collect()),
        Expr::Select(select) => loop_depth(&select.operand),
        Expr::Map(map) => {
            let entries = map.entries.iter().filter_map(|entry| {
                if let EntryExpr::MapEntry(pair) = &entry.expr { Some([&pair.key, &pair.value]) } else { None }
            });
            deepest(entries.flatten().collect())
        }
        _ => 0,
    }
}

/// Compiles each distinct expression once.
#[derive(Default)]
pub struct Programs(HashMap<String, Result<Program, &'static str>>);

impl Programs {
    /// The error says why Flotilla does not run the expression.
    pub fn get(&mut self, source: &str) -> Result<&Program, &'static str> {
        self.0.entry(source.into()).or_insert_with(|| compile(source)).as_ref().map_err(|why| *why)
    }
}

fn compile(source: &str) -> Result<Program, &'static str> {
    let too_costly = "it is too long, or nests too many loops";
    if source.len() > LENGTH_LIMIT {
        return Err(too_costly);
    }
    let program = ENV.compile(source).map_err(|_| "Flotilla cannot parse it")?;
    if loop_depth(program.expression()) > LOOP_DEPTH_LIMIT { Err(too_costly) } else { Ok(program) }
}
