//! Plans compared, explained, drilled and checked against rules.
//!
//! Everything here takes finished plans and returns a report, which serialises as JSON or displays as text. No report
//! shows a Secret's values, and text from the repository is escaped wherever it is displayed.

mod admission;
mod custom_template;
pub mod drill;
pub mod explain;
mod lists;
pub mod markdown;
pub mod preview;
mod schema;
pub mod table;

pub use table::table;

use crate::desired::Desired;
use crate::plan::Plan;
use crate::problem::Problem;

/// What members would refuse, as far as schemas and the admission policies in the repository tell.
pub fn compliance(desired: &Desired, plan: &Plan) -> Vec<Problem> {
    let mut schemas = schema::Schemas::new(desired);
    let mut problems = schemas.check(plan);
    problems.extend(admission::check(plan, &schemas));
    problems.sort();
    problems.dedup();
    problems
}
