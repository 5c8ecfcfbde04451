//! Karmada's Lua dialect: its sandbox and its calling convention.

use mlua::chunk::ChunkMode;
use mlua::{Error, Function, Lua, LuaOptions, Result, StdLib, Table, Value as LuaValue};
use serde_json::{Value, json};

use super::convert::{Reader, to_lua};
use super::kube;
use crate::api::interpreter::Operation;
use crate::interpret::calls::Request;

const MEMORY_LIMIT: usize = 64 << 20;
const FORBIDDEN: &str = "load loadstring loadfile dofile module collectgarbage getfenv setfenv getmetatable \
    setmetatable rawget rawset rawequal newproxy string.gsub string.rep string.dump";

pub fn compile(script: &str) -> std::result::Result<(), String> {
    sandbox().and_then(|lua| load(&lua, script).map(drop)).map_err(describe)
}

/// Each call gets a new state, so that no answer depends on an earlier one.
pub fn run(script: &str, request: &Request) -> std::result::Result<Value, String> {
    sandbox().and_then(|lua| call(&lua, script, request)).map_err(describe)
}

fn describe(error: Error) -> String {
    match error {
        Error::MemoryError(_) => format!("it used more than the limit of {} MiB", MEMORY_LIMIT >> 20),
        Error::CallbackError { cause, .. } => describe((*cause).clone()),
        Error::RuntimeError(message) | Error::SyntaxError { message, .. } => {
            message.lines().next().unwrap_or_default().into()
        }
        other => other.to_string(),
    }
}

fn load(lua: &Lua, script: &str) -> Result<Function> {
    lua.load(script).set_name("=script").set_mode(ChunkMode::Text).into_function()
}

fn sandbox() -> Result<Lua> {
    let lua = Lua::new_with(StdLib::TABLE | StdLib::STRING | StdLib::MATH | StdLib::OS, LuaOptions::default())?;
    lua.set_memory_limit(MEMORY_LIMIT)?;
    let globals = lua.globals();
    for name in FORBIDDEN.split_whitespace() {
        let refuse =
            lua.create_function(move |_, ()| Err::<(), _>(Error::runtime(format!("{name} is not allowed"))))?;
        match name.split_once('.') {
            Some((library, name)) => globals.get::<Table>(library)?.set(name, refuse)?,
            None => globals.set(name, refuse)?,
        }
    }
    let os: Table = globals.get("os")?;
    globals.set("os", lua.create_table_from([("time", os.get::<Function>("time")?), ("date", os.get("date")?)])?)?;
    globals.set("coroutine", LuaValue::Nil)?;
    // The worker's standard output carries its replies.
    globals.set("print", lua.create_function(|_, ()| Ok(()))?)?;
    globals.set("kube", kube::library(&lua)?)?;
    let require = |lua: &Lua, name: String| match name.as_str() {
        "kube" | "string" | "table" | "math" | "os" => lua.globals().get::<Table>(name),
        _ => Err(Error::runtime(format!("module {name} not found"))),
    };
    globals.set("require", lua.create_function(require)?)?;
    Ok(lua)
}

fn call(lua: &Lua, script: &str, Request { operation, object, argument }: &Request) -> Result<Value> {
    load(lua, script)?.call::<()>(())?;
    let name = operation.function();
    let function: Function =
        lua.globals().get(name).map_err(|_| Error::runtime(format!("it defines no function {name}")))?;
    let no_items = *operation == Operation::AggregateStatus && *argument == json!([]);
    let lua_argument = if no_items { LuaValue::Nil } else { to_lua(lua, argument)? };
    let (first, second): (LuaValue, LuaValue) = function.call((to_lua(lua, object)?, lua_argument))?;
    let mut reader = Reader::default();
    if matches!(operation, Operation::Retain | Operation::ReviseReplica) {
        reader.remember(object, "");
        reader.remember(argument, "");
    }
    let result = reader.read(&first)?;
    let as_list = |value: Value| if value == json!({}) { json!([]) } else { value };
    let wrong = |expected: &str| Error::runtime(format!("{name} must return {expected}, not a {}", first.type_name()));
    Ok(match operation {
        Operation::InterpretReplica => {
            let count = result.as_f64().ok_or_else(|| wrong("a number"))?;
            json!({"replica": count as i64, "requires": reader.read(&second)?})
        }
        Operation::InterpretHealth => json!({"healthy": result.as_bool().ok_or_else(|| wrong("a boolean"))?}),
        Operation::InterpretComponent if first.is_nil() => json!({"components": null}),
        _ if !first.is_table() => return Err(wrong("a table")),
        Operation::InterpretComponent => json!({"components": as_list(result)}),
        Operation::InterpretDependency => json!({"dependencies": as_list(result)}),
        Operation::ReviseReplica => json!({"revised": result}),
        Operation::Retain => json!({"retained": result}),
        Operation::InterpretStatus => json!({"status": result}),
        Operation::AggregateStatus => json!({"aggregatedStatus": result}),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evaluate(expression: &str) -> std::result::Result<Value, String> {
        let script = format!("local kube = require('kube') function ReflectStatus(o) return {{v = {expression}}} end");
        let object = json!({"spec": {"containers": [{"resources": {"limits": {"cpu": "300m"}}, "envFrom": [{"secretRef": {"name": "s"}}]}]}});
        run(&script, &Request { operation: Operation::InterpretStatus, object, argument: Value::Null })
            .map(|r| r["status"]["v"].clone())
    }

    #[test]
    fn the_kube_library_computes_quantities_and_references() {
        assert_eq!(evaluate("kube.resourceAdd('1Gi', nil, '512Mi')"), Ok(json!("1536Mi")));
        assert_eq!(evaluate("kube.resourceAdd('1', '250m')"), Ok(json!("1250m")));
        assert_eq!(evaluate("kube.getResourceQuantity('250m')"), Ok(json!(0.25)));
        assert_eq!(evaluate("kube.accuratePodRequirements(o)"), Ok(json!({"resourceRequest": {"cpu": "300m"}})));
        assert_eq!(evaluate("kube.getPodDependencies(o, nil)[1].namespace"), Ok(json!("default")));
        assert!(evaluate("kube.resourceAdd(1)").is_err());
    }

    #[test]
    fn scripts_reach_nothing_outside() {
        for expression in [
            "io.open('x')",
            "os.execute('true')",
            "os.getenv('HOME')",
            "require('io')",
            "loadstring('')",
            "('x'):rep(9)",
        ] {
            assert!(evaluate(expression).is_err(), "{expression}");
        }
        let hungry = "(function() local s = 'x' while true do s = s .. s end end)()";
        assert_eq!(evaluate(hungry), Err("it used more than the limit of 64 MiB".into()));
        assert!(evaluate("(function() o.o = o return o end)()").unwrap_err().contains("contains itself"));
    }

    #[test]
    fn revising_keeps_empty_shapes_and_large_numbers() {
        let object = json!({"spec": {"volumes": [{"emptyDir": {}}], "args": [], "id": 9007199254740993_i64}});
        let script = "function ReviseReplica(o, n) o.spec.n = n o.spec.added = {} return o end";
        let reply = run(script, &Request { operation: Operation::ReviseReplica, object, argument: json!(3) }).unwrap();
        assert_eq!(
            reply["revised"]["spec"],
            json!({"volumes": [{"emptyDir": {}}], "args": [], "id": 9007199254740993_i64, "n": 3})
        );
    }
}
