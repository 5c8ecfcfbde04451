//! Reading a repository: [`source`] gives a revision as a tree of files, and [`load`] parses and builds those files.

pub mod load;
pub mod source;
