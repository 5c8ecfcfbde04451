//! The values that one cluster gets from a release's `valuesFiles`.

use super::target::{Merged, Target};
use crate::api::values::{ValuesFileRef, merge, step_matches};
use crate::api::variables::{self, Variables};
use crate::paths::tidy;
use crate::problem::Problem;

const PATH_HINT: &str =
    "paths are from the root of --path; write `{path: …, optional: true}` for one that may be missing";

pub fn merge_all(target: Target, references: &[ValuesFileRef], merged: &mut Merged) -> Result<(), Problem> {
    let files = &target.release.values_files;
    for reference in references.iter().filter(|reference| !target.is_common || !reference.has_variables()) {
        let mut path = reference.path().to_owned();
        match Variables::of(target.cluster).expand_text(&mut path) {
            Ok(()) => path = tidy(&path),
            // A cluster that lacks the label has no file for it either.
            Err(_) if reference.is_optional() && variables::is_valid(reference.path()) => continue,
            Err(cause) => return Err(target.fail(cause, variables::HINT)),
        }
        match files.found.get(&path) {
            Some(Ok(file)) => {
                let mut values = file.values.clone();
                target.expand_values(&mut values)?;
                merge(&mut merged.values, &values);
                merged.vault.absorb(&file.vault);
            }
            Some(Err(cause)) => return Err(target.fail(format_args!("{path}: {cause}"), PATH_HINT)),
            None if !files.patterns.iter().any(|pattern| matches(pattern, &path)) => {
                let hint = "a variable stands for part of one name, with no `/`; an override must give whole paths";
                return Err(target.fail(format_args!("`{path}` cannot be a values file"), hint));
            }
            None if reference.is_optional() => {}
            None => return Err(target.fail(format_args!("the values file `{path}` does not exist"), PATH_HINT)),
        }
    }
    Ok(())
}

fn matches(pattern: &str, path: &str) -> bool {
    let steps = variables::path_steps(pattern);
    steps.len() == path.split('/').count()
        && steps.iter().zip(path.split('/')).all(|(step, name)| step_matches(step, name))
}
