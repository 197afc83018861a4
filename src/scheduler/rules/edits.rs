//! What each of the edits of `scontrol update job` does to a record.

use std::sync::Arc;

use crate::model::edits::{JobEdit, LimitEdit};
use crate::model::{Caller, Failure, FailureKind, Hold, Job, JobSpec, TimeLimit, Timestamp};
use crate::scheduler::state::State;

/// Which jobs can take an edit, and what has to follow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EditKind {
    /// Any job can take it, and nothing follows from it.
    Label,
    /// Only a pending job can take it.
    Waiting,
    /// Only a pending job can take it, and has to be admitted anew.
    Terms,
}

pub fn authorize_edit(state: &State, caller: &Caller, job: &Job, edit: &JobEdit) -> Result<(), Failure> {
    let what = match edit {
        _ if state.is_operator(caller) => return Ok(()),
        JobEdit::AdminComment(_) => "set AdminComment",
        JobEdit::SiteFactor(_) => "set SiteFactor",
        JobEdit::Priority(priority) if *priority > 0 => "set a priority; you can lower it with Nice",
        JobEdit::Nice(nice) if *nice < job.spec.nice.min(0) => "set a negative nice value",
        _ => return Ok(()),
    };
    Err(FailureKind::Denied.because(format!("only an operator may {what}")))
}

pub fn apply_edit(job: &mut Job, edit: &JobEdit, now: Timestamp) -> Result<EditKind, Failure> {
    let limit = match edit {
        JobEdit::TimeLimit(limit) => *limit,
        JobEdit::TimeLimitBy(seconds) => LimitEdit::Add(*seconds).applied_to(job.terms.time_limit)?,
        JobEdit::EndTime(_) if job.is_pending() => return Err(FailureKind::StillPending.into()),
        JobEdit::EndTime(end) => TimeLimit::of(job.elapsed(now).saturating_add(*end - now).max(1)),
        _ => return Ok(apply_plain(job, edit)),
    };
    Arc::make_mut(&mut job.spec).time_limit = Some(limit);
    job.terms.time_limit = limit;
    Ok(if job.is_pending() { EditKind::Terms } else { EditKind::Label })
}

fn apply_plain(job: &mut Job, edit: &JobEdit) -> EditKind {
    let spec = Arc::make_mut(&mut job.spec);
    match edit.clone() {
        JobEdit::Name(name) => spec.name = name,
        JobEdit::Comment(comment) => spec.comment = comment,
        JobEdit::AdminComment(comment) => spec.admin_comment = comment,
        JobEdit::WcKey(key) => spec.wckey = key,
        JobEdit::Extra(text) => spec.annotations.get_or_insert_default().extra = text,
        JobEdit::SiteFactor(factor) => spec.site_factor = factor,
        JobEdit::MailRecipient(recipient) => spec.mail.get_or_insert_default().recipient = recipient,
        JobEdit::MailEvents(events) => spec.mail.get_or_insert_default().events = events,
        JobEdit::Requeue(requeue) => (spec.requeue, job.terms.requeue) = (Some(requeue), requeue),
        JobEdit::Throttle(most) => {
            if let Some(array) = &mut job.array {
                array.throttle = most.filter(|&most| most > 0);
            }
        }
        JobEdit::Nice(nice) => spec.nice = nice,
        JobEdit::Priority(0) => {
            job.hold.get_or_insert(Hold::User);
        }
        JobEdit::Priority(priority) => (job.pinned_priority, job.hold, spec.nice) = (Some(priority), None, 0),
        JobEdit::Begin(begin) => return waiting(|| job.begin = Some(begin)),
        JobEdit::Dependency(dependency) => return waiting(|| job.dependency = dependency),
        JobEdit::WorkDir(path) => return waiting(|| Arc::make_mut(&mut spec.files).work_dir = path),
        JobEdit::StdIn(path) => return waiting(|| Arc::make_mut(&mut spec.files).stdin = Some(path)),
        JobEdit::StdOut(path) => return waiting(|| Arc::make_mut(&mut spec.files).stdout = Some(path)),
        JobEdit::StdErr(path) => return waiting(|| Arc::make_mut(&mut spec.files).stderr = Some(path)),
        edit => {
            apply_to_terms(spec, edit);
            return EditKind::Terms;
        }
    }
    EditKind::Label
}

fn waiting(change: impl FnOnce()) -> EditKind {
    change();
    EditKind::Waiting
}

fn apply_to_terms(spec: &mut JobSpec, edit: JobEdit) {
    let needs = &mut spec.needs;
    if matches!(edit, JobEdit::Nodes(_) | JobEdit::Cpus(_) | JobEdit::Tasks(_) | JobEdit::RequiredNodes(_)) {
        needs.layout = None;
    }
    let count = |count: u32| Some(count).filter(|&count| count > 0);
    match edit {
        JobEdit::Partitions(partitions) => spec.partitions = partitions.into(),
        JobEdit::Account(account) => spec.account = Some(account).filter(|name| !name.is_empty()),
        JobEdit::Qos(qos) => spec.qos = Some(qos).filter(|name| !name.is_empty()),
        JobEdit::Reservation(reservation) => spec.reservation = reservation,
        JobEdit::TimeMin(least) => spec.time_min = least,
        JobEdit::Deadline(deadline) => spec.deadline = deadline,
        JobEdit::Nodes(nodes) => needs.nodes = Some(nodes),
        JobEdit::Cpus(cpus) if needs.tasks.is_none() && needs.cpus_per_task.is_some() => {
            needs.cpus_per_task = count(cpus)
        }
        JobEdit::Cpus(cpus) => needs.tasks = count(cpus.div_ceil(needs.cpus_per_task.unwrap_or(1).max(1))),
        JobEdit::Tasks(tasks) => needs.tasks = count(tasks),
        JobEdit::TasksPerNode(tasks) => needs.tasks_per_node = count(tasks),
        JobEdit::CpusPerTask(cpus) => needs.cpus_per_task = count(cpus),
        JobEdit::MinCpusPerNode(cpus) => needs.min_cpus_per_node = count(cpus),
        JobEdit::MinTmp(mb) => needs.min_tmp_mb = Some(mb),
        JobEdit::Memory(memory) => needs.memory = Some(memory),
        JobEdit::Gres(per, gres) => {
            needs.gres.retain(|need| need.per != per);
            needs.gres.extend(gres);
        }
        JobEdit::Licenses(licenses) => needs.licenses = licenses,
        JobEdit::Constraint(constraint) => needs.constraint = constraint.map(Box::new),
        JobEdit::Preference(preference) => needs.preference = preference.map(Box::new),
        JobEdit::RequiredNodes(nodes) => needs.required_nodes = nodes,
        JobEdit::ExcludedNodes(nodes) => needs.excluded_nodes = nodes,
        JobEdit::Sharing(sharing) => needs.sharing = sharing,
        JobEdit::Contiguous(contiguous) => needs.contiguous = contiguous,
        _ => {}
    }
}
