//! Checking manifests against the schemas of built-in kinds, and of the CRDs in the repository.
//!
//! A kind with no known schema passes. Messages name fields and types, and never values.

mod built_in;
mod defaults;
mod validator;

pub use defaults::apply_defaults;

use std::collections::{HashMap, HashSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::SchemaGenerator;
use serde_json::Value;

use crate::api::identity::Identity;
use crate::desired::Desired;
use crate::json::{items, remove_key, text};
use crate::plan::Plan;
use crate::problem::{Code, Findings, Location, Problem};
use built_in::built_in_schema;
use validator::{Dialect, Validator};

/// What a CRD in the repository says of one version of its kind.
#[derive(Clone, Copy)]
pub struct CustomKind<'a> {
    pub schema: &'a Value,
    pub plural: &'a str,
}

pub struct Schemas<'a> {
    desired: &'a Desired,
    generator: SchemaGenerator,
    metadata_schema: Value,
    /// By apiVersion and kind.
    custom: HashMap<(String, String), CustomKind<'a>>,
}

impl<'a> Schemas<'a> {
    pub fn new(desired: &'a Desired) -> Self {
        let mut custom = HashMap::new();
        for crd in desired.templates.iter().filter(|template| template.identity.kind.is_crd()) {
            let spec = &crd.object["spec"];
            let kind = text(&spec["names"]["kind"]);
            let plural = text(&spec["names"]["plural"]);
            for version in items(&spec["versions"]) {
                let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
                let schema = &version["schema"]["openAPIV3Schema"];
                custom.insert((api_version, kind.into()), CustomKind { schema, plural });
            }
        }
        let mut generator = SchemaGenerator::default();
        let metadata_schema = generator.subschema_for::<ObjectMeta>().to_value();
        Self { desired, generator, metadata_schema, custom }
    }

    pub fn custom_kind_of(&self, object: &Value) -> Option<CustomKind<'a>> {
        self.custom.get(&(text(&object["apiVersion"]).into(), text(&object["kind"]).into())).copied()
    }

    /// Checks each distinct final manifest once. A template that goes to no cluster is checked as it is written.
    pub fn check(&mut self, plan: &Plan) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut placed = HashSet::new();
        let mut checked = HashSet::new();
        for (identity, work) in plan.clusters.values().flat_map(|cluster| &cluster.work_set.works) {
            placed.insert(identity);
            if checked.insert(work.manifest.digest) {
                problems.extend(self.check_object(identity, &work.at, work.manifest.object()));
            }
        }
        for template in self.desired.templates.iter().filter(|template| !placed.contains(&template.identity)) {
            problems.extend(self.check_object(&template.identity, &template.origin.at, template.object.parse()));
        }
        problems
    }

    fn check_object(&mut self, identity: &Identity, at: &Location, object: Value) -> Vec<Problem> {
        let findings = self.findings_in(identity, object);
        let template = self.desired.templates_of(identity).iter().find(|template| template.origin.at == *at);
        let located = |(path, problem): (String, Problem)| Problem {
            at: template.map_or(at.clone(), |template| template.origin.locate(&path)),
            cause: format!("{identity}: {path}: {}", problem.cause),
            code: Code::SchemaViolation,
            ..problem.about(identity)
        };
        findings.0.into_iter().map(located).collect()
    }

    fn findings_in(&mut self, identity: &Identity, mut object: Value) -> Findings {
        let built_in = built_in_schema(&mut self.generator, (text(&object["apiVersion"]), &identity.kind.kind));
        let definitions = self.generator.definitions();
        let mut findings = Findings::default();
        let mut check = |dialect, value: &Value, schema: &Value, path: &str| {
            Validator { definitions, dialect, findings: &mut findings }.check(value, schema, path);
        };
        if let Some(schema) = built_in {
            check(Dialect::BuiltIn, &object, &schema, "");
        } else if let Some(custom) = self.custom_kind_of(&object) {
            // A CRD's schema need not describe the fields that every object has.
            check(Dialect::BuiltIn, &object["metadata"], &self.metadata_schema, "metadata");
            for key in ["apiVersion", "kind", "metadata"] {
                remove_key(&mut object, "", key);
            }
            check(Dialect::Crd, &object, custom.schema, "");
        }
        findings
    }
}
