//! `interpret`: runs one operation of an interpreter customization on objects in files, and prints its answer.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use flotilla_core::api::interpreter::Operation;
use flotilla_core::desired::Desired;
use flotilla_core::interpret::{self, Answer, Interpreter, Request, Unanswered};
use flotilla_core::json::text;
use flotilla_core::problem::Problem;
use flotilla_core::yaml;
use flotilla_system::scripts::Executor;
use serde_json::{Value, json};

use crate::cli::exit::{Exit, Usage};
use crate::cli::flags::common::EndpointFlag;
use crate::cli::flags::shared::Shared;
use crate::cli::output::{YamlOrJson, print, print_json, report};
use crate::cli::parsers;
use crate::cli::repository::read_file;

#[derive(clap::Args)]
pub struct Args {
    /// The file with the ResourceInterpreterCustomization or webhook configuration
    #[arg(long, short, value_name = "FILE")]
    filename: PathBuf,
    #[arg(long, ignore_case = true, value_parser = parsers::operation())]
    operation: Operation,
    /// The template
    #[arg(long, value_name = "FILE")]
    desired_file: Option<PathBuf>,
    /// The object as a member has it
    #[arg(long, value_name = "FILE")]
    observed_file: Option<PathBuf>,
    /// For AggregateStatus: one member's item in each document
    #[arg(long, value_name = "FILE")]
    status_file: Option<PathBuf>,
    /// For ReviseReplica: the count to write
    #[arg(long, value_name = "N")]
    desired_replica: Option<u32>,
    #[arg(long, short, default_value = "yaml")]
    output: YamlOrJson,
    #[command(flatten)]
    endpoints: Shared<EndpointFlag>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let request = request(&args)?;
    let contents = flotilla_repo::load::contents_of_file(&args.filename.to_string_lossy(), &read_file(&args.filename)?);
    let desired = match Desired::assemble(&contents, &Default::default()) {
        Ok(desired) => desired,
        Err(problems) => {
            report(&problems);
            return Ok(Exit::Failure);
        }
    };
    if !report(&interpret::check(&desired)) {
        return Ok(Exit::Failure);
    }
    let executor = Executor::new(args.endpoints.allow_list());
    let interpreter = Interpreter::new(&desired, [].into_iter(), Arc::new(executor.clone()));
    let answer = executor.settle(|| ask(&interpreter, &request, &args.filename)).await.map_err(anyhow::Error::msg)?;
    match args.output {
        YamlOrJson::Json => print_json(&answer)?,
        YamlOrJson::Yaml => print(&yaml::write(&answer))?,
    }
    Ok(Exit::Success)
}

/// Where the planner checks and converts a script's reply, the answer is the converted one.
fn ask(interpreter: &Interpreter, request: &Request, file: &Path) -> Answer<Value> {
    let object = &request.object;
    let Some(reply) = interpreter.raw(request) else {
        let kind = format!("{} {}", text(&object["apiVersion"]), text(&object["kind"]));
        return Err(Unanswered::Failed(format!(
            "{} does not define {:?} for {kind}",
            file.display(),
            request.operation
        )));
    };
    let reply = reply?;
    match request.operation {
        Operation::InterpretDependency => Ok(json!({"dependencies": interpreter.dependencies(object)?})),
        Operation::InterpretComponent => Ok(json!({"components": interpreter.components(object)?})),
        Operation::InterpretReplica => {
            let workload = interpreter.workload(object)?.unwrap_or_default();
            let requires = if reply["requires"].is_null() { None } else { Some(workload.requirements) };
            Ok(json!({"replica": workload.replicas, "requires": requires}))
        }
        _ => Ok(reply),
    }
}

fn request(args: &Args) -> Result<Request> {
    let missing = |flag: &str| Usage(format!("{:?} needs {flag}", args.operation));
    let desired = args.desired_file.as_deref();
    let observed = args.observed_file.as_deref();
    let subject = match args.operation {
        Operation::Retain => desired.ok_or(missing("--desired-file")),
        Operation::InterpretStatus | Operation::InterpretHealth => {
            observed.or(desired).ok_or(missing("--observed-file"))
        }
        _ => desired.or(observed).ok_or(missing("--desired-file")),
    };
    let argument = match args.operation {
        Operation::Retain => read_object(observed.ok_or(missing("--observed-file"))?)?,
        Operation::ReviseReplica => args.desired_replica.ok_or(missing("--desired-replica"))?.into(),
        Operation::AggregateStatus => match &args.status_file {
            Some(file) => read_documents(file)?.into(),
            None => json!([]),
        },
        _ => Value::Null,
    };
    Ok(Request { operation: args.operation, object: read_object(subject?)?, argument })
}

fn read_documents(path: &Path) -> Result<Vec<Value>> {
    let mut problems = Vec::new();
    let documents = yaml::read(&path.to_string_lossy(), &read_file(path)?, &mut problems);
    match problems.into_iter().find(Problem::is_error) {
        Some(problem) => Err(anyhow!("{}: {}; {}", problem.at, problem.cause, problem.hint)),
        None => Ok(documents.into_iter().map(|document| document.value).collect()),
    }
}

fn read_object(path: &Path) -> Result<Value> {
    read_documents(path)?
        .into_iter()
        .find(Value::is_object)
        .with_context(|| format!("{} holds no object", path.display()))
}
