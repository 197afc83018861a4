//! From what a script has made of an update back to edits.

use std::mem::discriminant;

use crate::model::edits::{JobEdit, NewJob};
use crate::model::{JobSpec, Per, Sharing};

/// The edits of an update, once the script has turned `before` into `after`.
pub fn rewrite(edits: &[JobEdit], before: &NewJob, after: &NewJob) -> Vec<JobEdit> {
    let (old, new) = (as_edits(before), as_edits(after));
    let is_alike = |left: &JobEdit, right: &JobEdit| match (left, right) {
        (JobEdit::Gres(left, _), JobEdit::Gres(right, _)) => left == right,
        (JobEdit::TimeLimitBy(_) | JobEdit::EndTime(_), JobEdit::TimeLimit(_))
        | (JobEdit::Cpus(_), JobEdit::Tasks(_)) => true,
        _ => discriminant(left) == discriminant(right),
    };
    let changed = || old.iter().filter(|edit| !new.contains(edit)).chain(new.iter().filter(|edit| !old.contains(edit)));
    let kept = edits.iter().filter(|edit| !changed().any(|other| is_alike(edit, other)));
    kept.chain(new.iter().filter(|edit| !old.contains(edit))).cloned().collect()
}

/// All that is set, and that an update can set.
fn as_edits(job: &NewJob) -> Vec<JobEdit> {
    fn list<T: Clone>(items: &[T]) -> Option<Vec<T>> {
        (!items.is_empty()).then(|| items.to_vec())
    }
    let (spec, JobSpec { needs, files, mail, .. }) = (&job.spec, &job.spec);
    let generic =
        |per| Some(JobEdit::Gres(per, list(&Vec::from_iter(needs.gres.iter().filter(|it| it.per == per).cloned()))?));
    let all = [
        (!spec.name.is_empty()).then(|| JobEdit::Name(spec.name.clone())),
        spec.comment.clone().map(Some).map(JobEdit::Comment),
        spec.admin_comment.clone().map(Some).map(JobEdit::AdminComment),
        spec.wckey.clone().map(Some).map(JobEdit::WcKey),
        spec.annotations.as_ref().and_then(|it| it.extra.clone()).map(Some).map(JobEdit::Extra),
        list(&spec.partitions).map(JobEdit::Partitions),
        spec.account.clone().map(JobEdit::Account),
        spec.qos.clone().map(JobEdit::Qos),
        spec.reservation.clone().map(Some).map(JobEdit::Reservation),
        spec.time_limit.map(JobEdit::TimeLimit),
        spec.time_min.map(Some).map(JobEdit::TimeMin),
        spec.deadline.map(Some).map(JobEdit::Deadline),
        job.begin.map(JobEdit::Begin),
        job.priority.map(JobEdit::Priority),
        (spec.nice != 0).then_some(JobEdit::Nice(spec.nice)),
        (spec.site_factor != 0).then_some(JobEdit::SiteFactor(spec.site_factor)),
        (!job.dependency.clauses.is_empty()).then(|| JobEdit::Dependency(job.dependency.clone())),
        spec.requeue.map(JobEdit::Requeue),
        mail.as_ref().and_then(|mail| mail.recipient.clone()).map(Some).map(JobEdit::MailRecipient),
        mail.as_ref().and_then(|mail| list(&mail.events)).map(JobEdit::MailEvents),
        (!files.work_dir.is_empty()).then(|| JobEdit::WorkDir(files.work_dir.clone())),
        files.stdin.clone().map(JobEdit::StdIn),
        files.stdout.clone().map(JobEdit::StdOut),
        files.stderr.clone().map(JobEdit::StdErr),
        needs.nodes.map(JobEdit::Nodes),
        needs.tasks.map(JobEdit::Tasks),
        needs.tasks_per_node.map(JobEdit::TasksPerNode),
        needs.cpus_per_task.map(JobEdit::CpusPerTask),
        needs.min_cpus_per_node.map(JobEdit::MinCpusPerNode),
        needs.min_tmp_mb.map(JobEdit::MinTmp),
        needs.memory.map(JobEdit::Memory),
        list(&needs.licenses).map(JobEdit::Licenses),
        needs.constraint.as_deref().cloned().map(Some).map(JobEdit::Constraint),
        needs.preference.as_deref().cloned().map(Some).map(JobEdit::Preference),
        list(&needs.required_nodes).map(JobEdit::RequiredNodes),
        list(&needs.excluded_nodes).map(JobEdit::ExcludedNodes),
        (needs.sharing != Sharing::Default).then_some(JobEdit::Sharing(needs.sharing)),
        needs.contiguous.then_some(JobEdit::Contiguous(true)),
    ];
    all.into_iter().chain([Per::Job, Per::Node, Per::Socket, Per::Task].map(generic)).flatten().collect()
}
