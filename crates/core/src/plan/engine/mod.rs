//! The one mechanism that makes planning incremental.
//!
//! A stage is a [`Table`] with one row for each unit. The job that makes a row gets its inputs, and other tables' rows,
//! only through [`Reads`], which records them. The job runs again when one of them has changed. A row that comes out
//! equal changes nothing further.

mod changes;
mod charts;
mod journal;
mod key;
mod lookups;
mod reads;
mod rows;
mod seen;
mod shared;
mod table;

pub use changes::{Changes, ObjectId, PolicyId, Unit};
pub use charts::ChartProgress;
pub use journal::{Journal, Remark};
pub use key::{Hashed, Input, Subject, Topic, hash_of};
pub use reads::{Context, Reads};
pub use rows::{Row, Rows, Variants};
pub use seen::Seen;
pub use shared::{Cached, Ref};
pub use table::{Round, Table};
