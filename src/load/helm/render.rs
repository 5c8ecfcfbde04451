//! Running `helm template`, and finding the fields that are random or come from encrypted values.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::{Job, Render};
use crate::api::digest::Digest;
use crate::api::identity::Identity;
use crate::api::json::{differences, text};
use crate::api::masks::{self, Cause, Vault, mask};
use crate::api::problem::Problem;
use crate::api::release::{Crds, HOOK_EVENTS, Hook, ReleaseSpec};
use crate::load::config::is_config;
use crate::load::manifest::{self, Manifest};
use crate::load::yaml;
use crate::programs::{Fault, Tool};

type Objects = BTreeMap<Identity, Value>;
type Warnings = Vec<(String, &'static str)>;

const RANDOM_HINT: &str = "each is set at creation and keeps its live value, whatever else goes into it; to manage one, \
                           give the chart the finished value";

struct Helm<'a> {
    tool: Tool,
    arguments: Vec<String>,
    job: &'a Job,
}

impl Job {
    pub(super) fn input(&self) -> Digest {
        let (spec, hooks) = (&self.spec, (self.spec.install.disable_hooks, self.spec.upgrade.disable_hooks));
        Digest::of(&(
            &self.chart.version,
            &self.name,
            &self.namespace,
            &spec.values,
            spec.install.crds == Crds::Skip,
            hooks,
        ))
    }

    /// Blocks.
    pub(super) fn run(&self) -> Result<Render, Fault> {
        tracing::debug!("rendering {}/{}", self.namespace, self.name);
        let (helm, values) = (Helm::new(self)?, Value::from(self.spec.values.clone()));
        let is_sealed = !masks::pointers(&values, Cause::Sealed).is_empty();
        let made_up = |second| {
            let mut values = values.clone();
            masks::stand_ins(&mut values, second).map(|()| values).map_err(Fault::Refused)
        };
        let (mut warnings, is_checked) = (Warnings::new(), !is_sealed);
        let mut objects = helm.template(&made_up(false)?, is_checked, &mut warnings).map_err(|fault| match fault {
            Fault::Refused(said) if is_sealed => {
                Fault::Refused(format!("with stand-ins for its encrypted values, {said}"))
            }
            other => other,
        })?;
        if self.chart.uses_clock {
            std::thread::sleep(Duration::from_millis(1100));
        }
        let again = helm.template(&made_up(false)?, is_checked, &mut Vec::new())?;
        let mut random = varying(&objects, &again, "between two renders of one input; give each a fixed name")?;
        let (mut sealed, mut real, mut vault) = (BTreeMap::new(), Some(again), Vault::default());
        if is_sealed {
            let other = helm.template(&made_up(true)?, false, &mut Vec::new())?;
            sealed = varying(&objects, &other, "with an encrypted value; encrypt only what goes into fields")?;
            let mut values = values.clone();
            vault.locked = self.vault.reveal(&mut values).err();
            real = vault.locked.is_none().then(|| helm.reveal(&values, &objects, &sealed, &random)).transpose()?;
        }
        for (identity, object) in &mut objects {
            let fields = |of: &BTreeMap<Identity, Vec<String>>| of.get(identity).cloned().unwrap_or_default();
            let (random, mut sealed) = (fields(&random), fields(&sealed));
            sealed.retain(|pointer| !random.contains(pointer));
            for pointer in random.iter().chain(&sealed) {
                let Some(field) = object.pointer_mut(pointer) else { continue };
                let masked = match random.contains(pointer) {
                    true => mask(Cause::Random, field, Digest::of(&(identity.canonical(), pointer))),
                    false => mask(
                        Cause::Sealed,
                        field,
                        Digest::of(&(identity.canonical(), pointer, &*field, self.sealed_seed())),
                    ),
                };
                real.iter()
                    .filter_map(|real| real[identity].pointer(pointer))
                    .for_each(|value| vault.put(masked.clone(), value));
                *field = masked.into();
            }
        }
        settle_checksums(&mut objects, &mut random);
        for (identity, fields) in random.iter().filter(|(_, fields)| !fields.is_empty()) {
            let cause = format!("{identity} differs at each render, in {}", fields.join(", "));
            warnings.push((cause, RANDOM_HINT));
        }
        if self.chart.has_outside_schema {
            warnings.push((
                "its values are not checked, as a values.schema.json refers to another file or address".into(),
                "",
            ));
        }
        let vault = Arc::new(vault);
        let manifest = |object: Value| Manifest {
            digest: Digest::of(&object),
            object: object.into(),
            origin: Default::default(),
            vault: vault.clone(),
        };
        let objects: Vec<_> = objects.into_values().map(manifest).collect();
        Ok(Render {
            chart: self.chart.version.clone(),

            namespace: self.namespace.clone(),
            output: Digest::of(&objects.iter().map(|object| object.digest).collect::<Vec<_>>()),
            objects,
            locked: vault.locked.clone(),
            runs_install_hooks: !self.spec.install.disable_hooks,
            runs_upgrade_hooks: !self.spec.upgrade.disable_hooks,
            warnings,
        })
    }

    /// Numbers and short texts have few stand-ins, so only their masks show that one has changed.
    fn sealed_seed(&self) -> Vec<String> {
        let values = Value::from(self.spec.values.clone());
        let masked = masks::pointers(&values, Cause::Sealed).into_iter().filter_map(|pointer| values.pointer(&pointer));
        masked
            .map(|mask| text(mask).to_owned())
            .filter(|mask| mask.contains("-number-") || masks::length_of(mask) < 16)
            .collect()
    }
}

/// Charts restart pods by a checksum of their Secrets. One over a random value would be kept for ever, so it gives way
/// to a checksum of the masked Secrets and ConfigMaps.
fn settle_checksums(objects: &mut Objects, random: &mut BTreeMap<Identity, Vec<String>>) {
    let settings = objects.iter().filter(|(identity, _)| matches!(identity.kind.pair(), ("", "Secret" | "ConfigMap")));
    let sum = Digest::of(&settings.map(|(_, object)| [&object["data"], &object["stringData"]]).collect::<Vec<_>>());
    for (object, fields) in objects.values_mut().zip(random.values_mut()) {
        for pointer in fields.extract_if(.., |pointer| pointer.contains("/template/metadata/annotations/checksum")) {
            object.pointer_mut(&pointer).into_iter().for_each(|field| *field = sum.to_string().into());
        }
    }
}

/// The fields in which two renders differ. They must have the same objects and the same shape.
fn varying(one: &Objects, other: &Objects, when: &str) -> Result<BTreeMap<Identity, Vec<String>>, Fault> {
    let refusal = |identity: &Identity| {
        Fault::Refused(format!("the names or fields of its {} objects differ {when}", identity.kind.kind))
    };
    if let Some(odd) = one.keys().chain(other.keys()).find(|key| one.contains_key(key) != other.contains_key(key)) {
        return Err(refusal(odd));
    }
    let each = one.iter().map(|(identity, object)| {
        let fields = differences(object, &other[identity]);
        let is_alike = fields.iter().all(|field| object.pointer(field).and(other[identity].pointer(field)).is_some());
        if is_alike { Ok((identity.clone(), fields)) } else { Err(refusal(identity)) }
    });
    each.collect()
}

impl<'a> Helm<'a> {
    fn new(job: &'a Job) -> Result<Self, Fault> {
        let tool = Tool::new("helm")?;
        let mut arguments =
            vec!["template".into(), job.name.clone(), job.chart.write(&tool)?.into(), "--values=-".into()];
        arguments.push(format!("--namespace={}", job.namespace));
        arguments.extend((job.spec.install.crds != Crds::Skip).then(|| "--include-crds".into()));
        if let Some((version, apis)) = &job.cluster {
            arguments.push(format!("--kube-version={version}"));
            arguments.extend(apis.iter().map(|api| format!("--api-versions={api}")));
        }
        Ok(Self { tool, arguments, job })
    }

    fn template(&self, values: &Value, is_checked: bool, warnings: &mut Warnings) -> Result<Objects, Fault> {
        let unchecked = (!is_checked || self.job.chart.has_outside_schema).then_some("--skip-schema-validation");
        let output =
            self.tool.run(self.arguments.iter().map(String::as_str).chain(unchecked), yaml::write(values).as_bytes());
        let output = output.map_err(|fault| match fault {
            Fault::Refused(said) => Fault::Refused(said.replace(" Use --debug flag to render out invalid YAML", "")),
            unavailable => unavailable,
        })?;
        let mut problems = Vec::new();
        let mut documents = yaml::read("", &output, &mut problems);
        documents.retain(|document| is_deployed(&document.value, &self.job.spec, warnings));
        let manifests = manifest::from_documents(documents, Vault::default(), &mut problems);
        if let Some(Problem { at, cause, .. }) = problems.iter().find(|problem| problem.is_error()) {
            let text = String::from_utf8_lossy(&output);
            let source = text.lines().take(at.line).filter_map(|line| line.strip_prefix("# Source: ")).last();
            return Err(Fault::Refused(format!("in what {} renders, {cause}", source.unwrap_or("the chart"))));
        }
        let mut objects = Objects::new();
        for Manifest { object, .. } in manifests {
            let identity = Identity::of(&object);
            if is_config(&object) {
                return Err(Fault::Refused(format!("it renders {identity}, but only files can configure Flotilla")));
            } else if objects.insert(identity.clone(), Value::clone(&object)).is_some_and(|first| first != *object) {
                return Err(Fault::Refused(format!("it renders {identity} twice, differently")));
            }
        }
        Ok(objects)
    }

    /// The render with the decrypted values. Nothing of it, not even an error, is shown.
    fn reveal(
        &self,
        values: &Value,
        masked: &Objects,
        sealed: &BTreeMap<Identity, Vec<String>>,
        random: &BTreeMap<Identity, Vec<String>>,
    ) -> Result<Objects, Fault> {
        let failed = |cause: &str| Fault::Refused(format!("with its decrypted values, the chart {cause}"));
        let real = self.template(values, true, &mut Vec::new()).map_err(|fault| match fault {
            Fault::Refused(_) => failed("does not render; the message is withheld"),
            unavailable => unavailable,
        })?;
        let is_known = |(identity, fields): (&Identity, &Vec<String>)| {
            fields.iter().all(|field| sealed[identity].contains(field) || random[identity].contains(field))
        };
        let is_as_previewed = varying(masked, &real, "").is_ok_and(|differing| differing.iter().all(is_known));
        is_as_previewed
            .then_some(real)
            .ok_or_else(|| failed("takes another branch than without; encrypt only what goes into fields"))
    }
}

/// False for a hook that never runs.
fn is_deployed(object: &Value, spec: &ReleaseSpec, warnings: &mut Warnings) -> bool {
    let Some(Hook { events, .. }) = Hook::of(object) else { return true };
    let (run, mut others): (Vec<_>, Vec<_>) =
        events.into_iter().partition(|event| HOOK_EVENTS.contains(&event.as_str()));
    others.retain(|event| !event.starts_with("test"));
    if !others.is_empty() {
        let cause = format!("the hook {} is not run at {}", Identity::of(object), others.join(" or "));
        warnings.push((cause, "Flotilla runs install and upgrade hooks only"));
    }
    let is_disabled = |event: &String| {
        if event.ends_with("install") { spec.install.disable_hooks } else { spec.upgrade.disable_hooks }
    };
    !run.iter().all(is_disabled)
}
