//! The `kube` library that Karmada gives to scripts.

use mlua::{Error, Lua, Result, Table, Value as LuaValue, Variadic};
use serde_json::json;

use super::convert::{Reader, to_lua};
use crate::api::quantity::Quantity;
use crate::interpret::{pod, references};

pub(super) fn library(lua: &Lua) -> Result<Table> {
    lua.create_table_from([
        ("resourceAdd", lua.create_function(resource_add)?),
        ("getResourceQuantity", lua.create_function(resource_quantity)?),
        ("accuratePodRequirements", lua.create_function(pod_requirements)?),
        ("getPodDependencies", lua.create_function(pod_dependencies)?),
    ])
}

fn resource_add(_: &Lua, terms: Variadic<LuaValue>) -> Result<String> {
    let sum = terms.iter().map(|term| Ok(quantity(term)?.0)).sum::<Result<i128>>()?;
    // The sum takes the notation of its first term that is not zero.
    let first = terms.iter().find(|term| quantity(term).is_ok_and(|amount| amount.0 != 0));
    let is_binary = first.is_some_and(|term| term.to_string().is_ok_and(|text| text.ends_with('i')));
    Ok(Quantity(sum).format(is_binary))
}

fn resource_quantity(_: &Lua, value: LuaValue) -> Result<f64> {
    let amount = quantity(&value)?;
    if amount.0 < 0 { Err(Error::runtime("the quantity is negative")) } else { Ok(amount.as_f64()) }
}

fn pod_requirements(lua: &Lua, template: LuaValue) -> Result<LuaValue> {
    let template = Reader::default().read(&template)?;
    let requirements = pod::requirements(&template["spec"]).map_err(Error::runtime)?;
    if requirements == Default::default() { Ok(LuaValue::Nil) } else { to_lua(lua, &json!(requirements)) }
}

fn pod_dependencies(lua: &Lua, (template, namespace): (LuaValue, Option<String>)) -> Result<LuaValue> {
    let template = Reader::default().read(&template)?;
    let namespace = namespace.as_deref().filter(|namespace| !namespace.is_empty()).unwrap_or("default");
    to_lua(lua, &json!(references::of_pod(&template["spec"], namespace)))
}

fn quantity(value: &LuaValue) -> Result<Quantity> {
    match value {
        LuaValue::Nil => Ok(Quantity(0)),
        LuaValue::String(text) if text.as_bytes().is_empty() => Ok(Quantity(0)),
        LuaValue::String(text) => Quantity::parse(&text.to_string_lossy()).ok_or(Error::runtime("not a quantity")),
        other => Err(Error::runtime(format!("a quantity must be a string, not a {}", other.type_name()))),
    }
}
