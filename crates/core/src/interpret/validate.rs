//! What Karmada checks on admission: scripts compile, and no two define one operation for one kind.

use std::collections::HashMap;

use super::lua;
use crate::api::interpreter::Operation;
use crate::desired::Desired;
use crate::problem::{Code, Problem};

pub fn check(desired: &Desired) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut defined = HashMap::new();
    for customization in &desired.customizations {
        let target = &customization.spec.target;
        for (operation, key, script) in customization.spec.scripts() {
            let at = || customization.origin.locate(&format!("spec.customizations.{key}"));
            if let Err(error) = lua::compile(script) {
                problems.push(
                    Problem::error(
                        Code::InvalidScript,
                        &at(),
                        format!("{key} does not compile: {error}"),
                        "scripts are Lua 5.1",
                    )
                    .about(&customization.identity),
                );
            }
            // The answers of several dependency scripts are joined.
            if operation == Operation::InterpretDependency {
                continue;
            }
            let definition = (operation, &target.api_version, &target.kind);
            if let Some(earlier) = defined.insert(definition, &customization.origin.at) {
                let cause = format!("{key} of {} is already defined at {earlier}", target.kind);
                problems.push(
                    Problem::error(Code::DuplicateDefinition, &at(), cause, "keep one").about(&customization.identity),
                );
            }
        }
    }
    problems
}
