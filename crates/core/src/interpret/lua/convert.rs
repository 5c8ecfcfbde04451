//! JSON to Lua tables and back.

use std::collections::HashMap;

use mlua::{Error, Lua, Result, Table, Value as LuaValue};
use serde_json::{Map, Value, json};

use crate::yaml::from_float;

/// Also what stops a table that contains itself.
const DEPTH_LIMIT: usize = 100;
/// A small table can refer to a large one many times.
const SIZE_LIMIT: usize = 32 << 20;

pub fn to_lua(lua: &Lua, value: &Value) -> Result<LuaValue> {
    Ok(match value {
        Value::Null => LuaValue::Nil,
        Value::Bool(flag) => LuaValue::Boolean(*flag),
        Value::Number(number) => LuaValue::Number(number.as_f64().unwrap_or_default()),
        Value::String(text) => LuaValue::String(lua.create_string(text)?),
        Value::Array(list) => LuaValue::Table(
            lua.create_sequence_from(list.iter().map(|item| to_lua(lua, item)).collect::<Result<Vec<_>>>()?)?,
        ),
        Value::Object(map) => {
            let table = lua.create_table()?;
            for (key, field) in map {
                table.raw_set(key.as_str(), to_lua(lua, field)?)?;
            }
            LuaValue::Table(table)
        }
    })
}

/// Turns a script's results into JSON.
///
/// Lua has one empty table where JSON has `{}` and `[]`. An empty table takes the shape that an input had at the same
/// path, or is dropped. The steps of a path are separated by NULs, and all items of a list share one path.
#[derive(Default)]
pub struct Reader {
    empty_shapes: HashMap<String, Value>,
    /// Whole numbers that a float cannot hold, by the float that a script saw.
    exact: HashMap<u64, Value>,
    size: usize,
}

impl Reader {
    /// Notes what Lua cannot represent of an input, so that [`Self::read`] can restore it.
    pub fn remember(&mut self, input: &Value, path: &str) {
        match input {
            Value::Object(map) => {
                if map.is_empty() {
                    self.empty_shapes.insert(path.into(), json!({}));
                }
                for (key, field) in map {
                    self.remember(field, &format!("{path}\0{key}"));
                }
            }
            Value::Array(list) => {
                if list.is_empty() {
                    self.empty_shapes.entry(path.into()).or_insert(json!([]));
                }
                for item in list {
                    self.remember(item, &format!("{path}\0"));
                }
            }
            Value::Number(number) => {
                if let Some(rounded) = number.as_f64().filter(|float| float.abs() >= 9e15) {
                    self.exact.insert(rounded.to_bits(), input.clone());
                }
            }
            _ => {}
        }
    }

    /// An empty table at the top is an empty map.
    pub fn read(&mut self, value: &LuaValue) -> Result<Value> {
        Ok(self.nested(value, "", 0)?.unwrap_or(json!({})))
    }

    /// `None` for an empty table that is to be dropped.
    fn nested(&mut self, value: &LuaValue, path: &str, depth: usize) -> Result<Option<Value>> {
        self.size += 32 + path.len() + if let LuaValue::String(text) = value { text.as_bytes().len() } else { 0 };
        if depth > DEPTH_LIMIT || self.size > SIZE_LIMIT {
            return Err(Error::runtime("the result is too large, or contains itself"));
        }
        Ok(Some(match value {
            LuaValue::Nil => Value::Null,
            LuaValue::Boolean(flag) => (*flag).into(),
            LuaValue::Integer(whole) => self.exact.get(&(*whole as f64).to_bits()).cloned().unwrap_or((*whole).into()),
            LuaValue::Number(float) if float.is_finite() => {
                self.exact.get(&float.to_bits()).cloned().unwrap_or(from_float(*float))
            }
            LuaValue::String(text) => text.to_string_lossy().into(),
            LuaValue::Table(table) => return self.table(table, path, depth),
            other => return Err(Error::runtime(format!("the result holds a {} that JSON cannot", other.type_name()))),
        }))
    }

    fn table(&mut self, table: &Table, path: &str, depth: usize) -> Result<Option<Value>> {
        let pairs = table.pairs::<LuaValue, LuaValue>().collect::<Result<Vec<_>>>()?;
        if pairs.is_empty() {
            return Ok(self.empty_shapes.get(path).cloned());
        }
        if pairs.iter().all(|(key, _)| key.is_string()) {
            let mut map = Map::new();
            for (key, field) in &pairs {
                let key = key.to_string()?;
                if let Some(field) = self.nested(field, &format!("{path}\0{key}"), depth + 1)? {
                    map.insert(key, field);
                }
            }
            return Ok(Some(Value::Object(map)));
        }
        let mut list = Vec::new();
        for index in 1..=pairs.len() {
            let item: LuaValue = table.raw_get(index)?;
            if item.is_nil() {
                return Err(Error::runtime("a table in the result is neither a list nor a map"));
            }
            if let Some(item) = self.nested(&item, &format!("{path}\0"), depth + 1)? {
                list.push(item);
            }
        }
        Ok(Some(Value::Array(list)))
    }
}
