//! `schema`: prints a JSON Schema (draft 7) for one of Flotilla's kinds, or for all of them.

use anyhow::{Result, bail};
use flotilla_core::desired::config::{KINDS, body_schema};
use schemars::generate::{SchemaGenerator, SchemaSettings};
use serde_json::{Value, json};

use crate::cli::exit::{Exit, Usage};
use crate::cli::output::print_json;

#[derive(clap::Args)]
pub struct Args {
    /// One kind, such as PropagationPolicy [default: one schema for all, which lets other kinds pass]
    kind: Option<String>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let mut generator = SchemaSettings::draft07().into_generator();
    let mut schema = match &args.kind {
        Some(wanted) => {
            let Some((api_version, kind)) = KINDS.iter().find(|(_, kind)| kind.eq_ignore_ascii_case(wanted)) else {
                let known = KINDS.map(|(_, kind)| kind).join(", ");
                bail!(Usage(format!("Flotilla has no kind {wanted}; it has: {known}")));
            };
            schema_of_kind(api_version, kind, &mut generator)
        }
        None => schema_of_all_kinds(&mut generator),
    };
    schema["$schema"] = json!(generator.settings().meta_schema);
    schema["definitions"] = generator.take_definitions(true).into();
    print_json(&schema)?;
    Ok(Exit::Success)
}

fn schema_of_kind(api_version: &str, kind: &str, generator: &mut SchemaGenerator) -> Value {
    let (body_field, body) = body_schema(kind, generator);
    json!({
        "title": kind,
        "type": "object",
        "required": ["apiVersion", "kind", "metadata"],
        "additionalProperties": false,
        "properties": {
            "apiVersion": {"const": api_version},
            "kind": {"const": kind},
            "metadata": {"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}}},
            "status": {},
            body_field: body,
        },
    })
}

/// Each kind's schema is behind an `if`, so that an object of any other kind passes.
fn schema_of_all_kinds(generator: &mut SchemaGenerator) -> Value {
    let mut cases = Vec::new();
    for (api_version, kind) in KINDS {
        let is_this_kind = json!({
            "required": ["apiVersion", "kind"],
            "properties": {"apiVersion": {"const": api_version}, "kind": {"const": kind}},
        });
        cases.push(json!({"if": is_this_kind, "then": schema_of_kind(api_version, kind, generator)}));
    }
    json!({"title": "Flotilla's kinds", "allOf": cases})
}
