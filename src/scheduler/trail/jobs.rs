//! What an action has done to a job, under the keys of `scontrol update`.

use crate::model::edits::{JobAction, JobEdit};
use crate::model::text::{dependency, duration, gres, hostlist, licenses, mail, moment, size};
use crate::model::trail::{Difference, Subject};
use crate::model::{Bytes, Hold, IndexSet, Job, JobRef, JobState, Memory, Per};
use crate::scheduler::door::Scheduler;

/// An entry has no more jobs than this, so that the story of one is quick to read.
const MOST_JOBS: usize = 500;
/// So many of the batch's last entries are looked at for one that the job can join.
const ENTRIES_SEARCHED: usize = 16;
/// Of a value's text. A comment may be far longer, and be given to thousands of jobs.
const LONGEST_VALUE: usize = 1024;

impl Scheduler {
    /// `before` is the record that the action was applied to, for `tasks` if it has several.
    pub(in crate::scheduler) fn note_action(&mut self, action: &JobAction, before: &Job, tasks: Option<&IndexSet>) {
        let tasks = before.tasks().map(|own| tasks.map_or(own.clone(), |named| own.intersection(named)));
        let reference = JobRef::part_of(before, tasks);
        let after = self.state.named(&reference).next().map(|job| &**job);
        let Some((verb, differences)) = describe(action, before, after) else { return };
        let (owner, account) = (&before.owner.name, &before.terms.account);
        let actor = self.mandate.as_ref().map(|mandate| &mandate.actor);
        for entry in self.outbox.trail().iter_mut().rev().take(ENTRIES_SEARCHED) {
            if let Subject::Jobs { jobs, owner: theirs, account: their_account } = &mut entry.subject
                && (&*theirs, &*their_account, entry.actor.as_ref()) == (owner, account, actor)
                && (entry.action.as_str(), &entry.differences) == (verb, &differences)
                && jobs.len() < MOST_JOBS
                && jobs.last() != Some(&reference)
            {
                return jobs.push(reference);
            }
        }
        let subject = Subject::Jobs { jobs: vec![reference], owner: owner.clone(), account: account.clone() };
        self.note(verb, subject, differences);
    }
}

/// `None` for what is no change by a person. `after` is `None` if the job has left the queue.
fn describe(action: &JobAction, before: &Job, after: Option<&Job>) -> Option<(&'static str, Vec<Difference>)> {
    let state = |new: JobState| vec![Difference::new("State", before.recorded_state().name(), new.name())];
    let hold = || vec![Difference::new("Hold", hold(before), after.map_or("", hold))];
    Some(match action {
        JobAction::Cancel => ("cancel", state(JobState::Cancelled)),
        JobAction::Requeue(_) => ("requeue", [state(JobState::Pending), hold()].concat()),
        JobAction::Hold { .. } => ("hold", hold()),
        JobAction::Release => ("release", Some(hold()).filter(|_| before.hold.is_some())?),
        JobAction::Suspend => ("suspend", state(JobState::Suspended)),
        JobAction::Resume => ("resume", state(after?.recorded_state())),
        JobAction::Top => ("top", Vec::new()),
        JobAction::Signal(signal, _) => ("signal", vec![Difference::new("Signal", "", signal)]),
        JobAction::CancelStep(step) => ("cancel", vec![Difference::new("Step", "", step)]),
        JobAction::LimitSteps(step, _) => {
            let step = step.map_or("all".into(), |number| number.to_string());
            ("update", vec![Difference::new("TimeLimitOfStep", "", step)])
        }
        JobAction::Update(edits) => {
            let cut = |text: String| text[..text.floor_char_boundary(LONGEST_VALUE)].to_owned();
            let difference = |edit| {
                let (key, old) = value(before, edit);
                Difference::new(key, cut(old), after.map(|job| cut(value(job, edit).1)).unwrap_or_default())
            };
            ("update", edits.iter().map(difference).collect())
        }
        JobAction::Notify(_) | JobAction::Complete(_) => return None,
    })
}

fn hold(job: &Job) -> &'static str {
    match job.hold {
        None => "",
        Some(Hold::User) => "user",
        Some(Hold::Admin) => "admin",
        Some(Hold::Requeued | Hold::SpecialExit) => "requeued",
        Some(Hold::LaunchFailed) => "launch failed",
        Some(Hold::ReservationDeleted) => "reservation deleted",
    }
}

/// The key that the edit sets, and the job's value of it.
fn value(job: &Job, edit: &JobEdit) -> (&'static str, String) {
    fn text(value: Option<impl ToString>) -> String {
        value.map(|value| value.to_string()).unwrap_or_default()
    }
    let path = |path: Option<&Bytes>| text(path.map(|path| String::from_utf8_lossy(path)));
    let (spec, needs, files) = (&job.spec, &job.spec.needs, &job.spec.files);
    let held = job.active().map(|run| hostlist::fold(run.nodes.iter().filter(|it| !it.finished).map(|it| &it.node)));
    match edit {
        JobEdit::Name(_) => ("JobName", spec.name.to_string()),
        JobEdit::Comment(_) => ("Comment", text(spec.comment.as_ref())),
        JobEdit::AdminComment(_) => ("AdminComment", text(spec.admin_comment.as_ref())),
        JobEdit::WcKey(_) => ("WCKey", text(spec.wckey.as_ref())),
        JobEdit::Extra(_) => ("Extra", text(spec.annotations.as_ref().and_then(|it| it.extra.as_ref()))),
        JobEdit::Partitions(_) => ("Partition", spec.partitions.join(",")),
        JobEdit::Account(_) => ("Account", text(job.terms.account.as_ref())),
        JobEdit::Qos(_) => ("QOS", job.terms.qos.to_string()),
        JobEdit::Reservation(_) => ("Reservation", text(spec.reservation.as_ref())),
        JobEdit::TimeLimit(_) | JobEdit::TimeLimitBy(_) | JobEdit::EndTime(_) => {
            ("TimeLimit", job.terms.time_limit.seconds().map_or("UNLIMITED".into(), duration::long))
        }
        JobEdit::TimeMin(_) => ("TimeMin", text(spec.time_min.map(duration::long))),
        JobEdit::Begin(_) => ("StartTime", text(job.begin.map(moment::iso))),
        JobEdit::Deadline(_) => ("Deadline", text(spec.deadline.map(moment::iso))),
        JobEdit::Nice(_) => ("Nice", spec.nice.to_string()),
        JobEdit::SiteFactor(_) => ("SiteFactor", spec.site_factor.to_string()),
        JobEdit::Priority(_) => ("Priority", text(job.hold.map(|_| 0).or(job.pinned_priority))),
        JobEdit::Dependency(_) => ("Dependency", dependency::format(&job.dependency)),
        JobEdit::Requeue(_) => ("Requeue", u8::from(job.terms.requeue).to_string()),
        JobEdit::Throttle(_) => ("ArrayTaskThrottle", text(job.array.as_ref().and_then(|array| array.throttle))),
        JobEdit::MailRecipient(_) => ("MailUser", text(spec.mail.as_ref().and_then(|it| it.recipient.as_ref()))),
        JobEdit::MailEvents(_) => ("MailType", text(spec.mail.as_ref().map(|it| mail::format(&it.events)))),
        JobEdit::WorkDir(_) => ("WorkDir", path(Some(&files.work_dir))),
        JobEdit::StdIn(_) => ("StdIn", path(files.stdin.as_ref())),
        JobEdit::StdOut(_) => ("StdOut", path(files.stdout.as_ref())),
        JobEdit::StdErr(_) => ("StdErr", path(files.stderr.as_ref())),
        JobEdit::Nodes(_) | JobEdit::RequiredNodes(_) if held.is_some() => ("NodeList", text(held)),
        JobEdit::Nodes(_) => ("NumNodes", text(needs.nodes.map(|count| format!("{}-{}", count.min, count.max)))),
        JobEdit::RequiredNodes(_) => ("ReqNodeList", hostlist::fold(&needs.required_nodes)),
        JobEdit::ExcludedNodes(_) => ("ExcNodeList", hostlist::fold(&needs.excluded_nodes)),
        JobEdit::Cpus(_) => ("NumCPUs", job.terms.requested.cpus.to_string()),
        JobEdit::Tasks(_) => ("NumTasks", text(needs.tasks)),
        JobEdit::TasksPerNode(_) => ("TasksPerNode", text(needs.tasks_per_node)),
        JobEdit::CpusPerTask(_) => ("CPUsPerTask", text(needs.cpus_per_task)),
        JobEdit::MinCpusPerNode(_) => ("MinCPUsNode", text(needs.min_cpus_per_node)),
        JobEdit::MinTmp(_) => ("MinTmpDiskNode", text(needs.min_tmp_mb.map(size::format_mb))),
        JobEdit::Memory(_) => ("Memory", text(job.terms.memory.map(memory))),
        JobEdit::Gres(Per::Node, _) => ("TresPerNode", text(gres::format(&needs.gres, Per::Node))),
        JobEdit::Gres(per, _) => ("Tres", text(gres::format(&needs.gres, *per))),
        JobEdit::Licenses(_) => ("Licenses", licenses::format(&needs.licenses)),
        JobEdit::Constraint(_) => ("Features", text(needs.constraint.as_ref().map(|it| &it.text))),
        JobEdit::Preference(_) => ("Prefer", text(needs.preference.as_ref().map(|it| &it.text))),
        JobEdit::Sharing(_) => ("OverSubscribe", format!("{:?}", needs.sharing)),
        JobEdit::Contiguous(_) => ("Contiguous", u8::from(needs.contiguous).to_string()),
    }
}

fn memory(memory: Memory) -> String {
    let (mb, each) = match memory {
        Memory::PerNode(mb) => (mb, "node"),
        Memory::PerCpu(mb) => (mb, "CPU"),
        Memory::PerGpu(mb) => (mb, "GPU"),
    };
    format!("{}/{each}", size::format_mb(mb))
}
