//! The routes of jobs in the queue.

use serde_json::{Value, json};

use super::body::Fields;
use super::call::{Call, Outcome, Payload};
use super::description;
use super::refusal::Refusal;
use crate::commands::inspect::arrays;
use crate::commands::table::json::{Parser, Shape};
use crate::model::edits::{JobAction, JobFilter, SignalTarget};
use crate::model::text::{excerpt, hostlist, items, job_ref, signal};
use crate::model::{Failure, FailureKind, JobRef, JobState, MOST_COMPONENTS, Name, StepId};
use crate::protocol::client::{self, Client};
use crate::protocol::requests::{ActOnJobs, ListJobs};
use crate::protocol::views::{JobView, job_label};

pub fn submit(call: &mut Call) -> Outcome {
    let mut body = call.fields()?;
    let mut components = body.objects("job")?;
    components.extend(body.objects("jobs")?);
    if components.len() > MOST_COMPONENTS {
        return Err(Refusal::bad_field(format_args!("a job has at most {MOST_COMPONENTS} components")));
    }
    components.iter_mut().try_for_each(|fields| take_owner(call, fields))?;
    let described = description::submission(&mut components, body.text("script")?, &mut call.warnings)?;
    call.warnings.extend(body.warnings());
    let (request, remarks) = described.request()?;
    let submitted = call.client.ask(request)?;
    call.warnings.extend(remarks);
    let (id, message) = (submitted.id.0, [submitted.messages, submitted.hints].concat().join("\n"));
    let mut answer = json!({"job_id": id, "step_id": "batch", "job_submit_user_msg": message});
    if call.parser < Parser::V42 {
        answer["result"] = answer.clone();
    }
    Ok(answer.into())
}

/// `user_id` is one more way to speak for somebody, which the controller judges like the header.
fn take_owner(call: &mut Call, fields: &mut Fields) -> Result<(), Refusal> {
    let is_other =
        |given: &String, name: &Name, id: u32| !given.is_empty() && given != name && *given != id.to_string();
    if let Some(user) = fields.text("user_id")?.filter(|user| is_other(user, &call.who.user.name, call.who.user.uid)) {
        let credentials =
            call.credentials.as_mut().ok_or_else(|| Failure::invalid_user("user_id needs root's token"))?;
        credentials.user = Some(user.into());
        call.client = Client::default().with_credentials(call.credentials.clone());
        call.identify()?;
    }
    match fields.text("group_id")?.filter(|group| is_other(group, &call.who.user.group, call.who.user.gid)) {
        Some(_) => Err(Refusal::bad_field("a job that comes with a token runs in its user's primary group")),
        None => Ok(()),
    }
}

pub fn list(call: &mut Call) -> Outcome {
    let mut views = fetch(call, Vec::new())?;
    arrays::star_parents(&mut call.client, &mut views);
    Ok(Payload::Queue(views))
}

pub fn one(call: &mut Call) -> Outcome {
    let (job, _) = job_ref::parse(&call.name)?;
    let mut views = fetch(call, vec![job])?;
    arrays::star_parents(&mut call.client, &mut views);
    if views.is_empty() { Err(Failure::from(FailureKind::NoSuchJob).into()) } else { Ok(Payload::Queue(views)) }
}

pub fn states(call: &mut Call) -> Outcome {
    let named = call.parameter("job_id").map(|list| job_ref::parse_list(&list)).transpose()?.unwrap_or_default();
    let views = match fetch(call, named.into_iter().map(|(job, _)| job).collect()) {
        Err(failure) if failure.kind == FailureKind::NoSuchJob => Vec::new(),
        views => views?,
    };
    let state = |view: &JobView| json!({"job_id": job_label(&view.job), "state": [view.job.state().name()]});
    Ok(json!({"jobs": views.iter().map(state).collect::<Value>()}).into())
}

fn fetch(call: &mut Call, jobs: Vec<JobRef>) -> Result<Vec<JobView>, Failure> {
    let filter = JobFilter { jobs: jobs.clone(), ..JobFilter::default() };
    let mut views = call.client.list(ListJobs { filter, with_ended: true, with_hidden: true })?;
    views.iter_mut().for_each(|view| arrays::narrow(view, &jobs));
    Ok(views)
}

pub fn update(call: &mut Call) -> Outcome {
    let filter = JobFilter { jobs: vec![job_ref::parse(&call.name)?.0], ..JobFilter::default() };
    let mut fields = call.fields()?;
    let hold =
        fields.flag("hold")?.map(|hold| if hold { JobAction::Hold { releasable: false } } else { JobAction::Release });
    let edits = description::edits(&mut fields, &mut call.warnings)?;
    let actions = Vec::from_iter((!edits.is_empty()).then_some(JobAction::Update(edits)).into_iter().chain(hold));
    if actions.is_empty() {
        return Err(Refusal::bad_query("the body names nothing to change"));
    }
    for action in actions {
        if let Some((_, failure)) = act(call, filter.clone(), action)?.into_iter().next() {
            return Err(failure.into());
        }
    }
    Ok(json!({"results": []}).into())
}

pub fn cancel(call: &mut Call) -> Outcome {
    let (job, step) = job_ref::parse(&call.name)?;
    let action = signalling(call.parameter("signal"), &call.parameter("flags").unwrap_or_default(), step)?;
    let failures = act(call, JobFilter { jobs: vec![job], ..JobFilter::default() }, action)?;
    // That a job is gone is what the caller wanted, and from v0.0.42 Slurm says so of an unknown one too.
    let is_gone = |failure: &Failure| {
        failure.kind == FailureKind::AlreadyDone
            || (failure.kind == FailureKind::NoSuchJob && call.parser == Parser::V42)
    };
    match failures.iter().find(|(_, failure)| !is_gone(failure)) {
        Some((_, failure)) => Err(failure.clone().into()),
        None if call.parser == Parser::V42 => Ok(statuses(failures).into()),
        None => Ok(json!({}).into()),
    }
}

pub fn cancel_matching(call: &mut Call) -> Outcome {
    let (filter, action) = selection(&mut call.fields()?, &mut call.warnings)?;
    Ok(statuses(act(call, filter, action)?).into())
}

/// A condition that was passed over would cancel more than was meant, so an unknown one is refused.
pub fn selection(fields: &mut Fields, warnings: &mut Vec<String>) -> Result<(JobFilter, JobAction), Refusal> {
    let action = signalling(fields.text("signal")?, &fields.text("flags")?.unwrap_or_default(), None)?;
    let mut jobs = Vec::new();
    for ids in fields.list("jobs")?.unwrap_or_default() {
        let named = job_ref::parse_list(&ids)?;
        if named.is_empty() {
            return Err(Refusal::bad_field("a job's id cannot be empty"));
        }
        jobs.extend(named);
    }
    let name = fields.text("job_name")?.unwrap_or_default();
    let mut text = |field: &str| fields.condition(field);
    let names = |text: String| items(&text).map(Name::from).collect::<Vec<_>>();
    let state = |word| {
        JobState::parse(word).ok_or_else(|| Refusal::bad_field(format_args!("{} is no job state", excerpt(word))))
    };
    let (nodes, states) = (text("nodes")?, text("job_state")?);
    if jobs.iter().any(|(_, step)| step.is_some()) {
        return Err(Refusal::bad_field("a step is cancelled through job/JOB.STEP"));
    }
    let (by_name, by_id) = (names(text("user_name")?), names(text("user_id")?));
    if !by_name.is_empty() && !by_id.is_empty() {
        warnings.push("Ignoring user_id, since user_name is given".into());
    }
    let filter = JobFilter {
        jobs: jobs.into_iter().map(|(job, _)| job).collect(),
        users: if by_name.is_empty() { by_id } else { by_name },
        names: Vec::from_iter((!name.is_empty()).then(|| name.into())),
        partitions: names(text("partition")?),
        accounts: names(text("account")?.to_lowercase()),
        qos: names(text("qos")?.to_lowercase()),
        reservations: names(text("reservation")?),
        wckeys: names(text("wckey")?),
        nodes: if nodes.is_empty() { Vec::new() } else { hostlist::expand(&nodes)? },
        states: items(&states).map(state).collect::<Result<_, _>>()?,
        ..JobFilter::default()
    };
    match fields.left().first() {
        Some(field) => Err(Refusal::bad_field(format_args!("jobs cannot be chosen by {}", excerpt(field)))),
        None if filter == JobFilter::default() => Err(Refusal::bad_query("the body names no job and no condition")),
        None => Ok((filter, action)),
    }
}

fn signalling(name: Option<String>, flags: &str, step: Option<StepId>) -> Result<JobAction, Refusal> {
    let has = |flag: &str| items(flags).any(|each| each.eq_ignore_ascii_case(flag));
    let target = match step {
        Some(step) => SignalTarget::Step(step),
        None if has("FULL_JOB") => SignalTarget::Everything,
        None if has("BATCH_JOB") => SignalTarget::BatchShell,
        None => SignalTarget::Steps,
    };
    Ok(match name.filter(|name| !name.is_empty()).map(|name| signal::parse(&name)).transpose()? {
        None | Some(libc::SIGKILL) => step.map_or(JobAction::Cancel, JobAction::CancelStep),
        Some(signal) => JobAction::Signal(signal, target),
    })
}

fn act(call: &mut Call, filter: JobFilter, action: JobAction) -> Result<Vec<(JobRef, Failure)>, Failure> {
    call.client.list(ActOnJobs { token: client::token(), filter, action })
}

fn statuses(failures: Vec<(JobRef, Failure)>) -> Value {
    let status = |(job, failure): (JobRef, Failure)| {
        let Refusal { number, error, description, .. } = failure.into();
        json!({
            "error": {"string": error, "code": number, "message": description},
            "step_id": job.to_string(),
            "job_id": Shape::Optional.of(&job.id.0.into()),
            "federation": {"sibling": ""},
        })
    };
    json!({"status": failures.into_iter().map(status).collect::<Value>()})
}
