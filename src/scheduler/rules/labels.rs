//! The labels that a site's settings give a job: its mail address, its workload key and its security label.

use std::sync::Arc;

use crate::config::{McsSelection, McsSource};
use crate::model::{Caller, Failure, FailureKind, Job, Mcs, Name, Sharing};
use crate::scheduler::state::State;

impl State {
    pub fn label_new_job(&self, job: &mut Job) -> Result<(), Failure> {
        // The command cannot know whether there are labels. Without them, `--exclusive=mcs` takes whole nodes.
        if job.spec.needs.mcs.is_some() {
            let needs = &mut Arc::make_mut(&mut job.spec).needs;
            if self.config.mcs.source.is_none() {
                needs.mcs = None;
            } else if needs.excludes_other_labels() {
                needs.sharing = Sharing::Default;
            }
        }
        self.address_mail(job);
        self.settle_wckey(job)
    }

    pub fn address_mail(&self, job: &mut Job) {
        let lacks_address = job.spec.mail.as_ref().is_some_and(|mail| mail.recipient.is_none());
        if let Some(domain) = self.config.controller.mail_domain.as_ref().filter(|_| lacks_address) {
            let address = format!("{}@{domain}", job.owner.name).into();
            Arc::make_mut(&mut job.spec).mail.get_or_insert_default().recipient = Some(address);
        }
    }

    /// As in Slurm, a `*` marks a key that is the user's default, and was not asked for.
    pub fn settle_wckey(&self, job: &mut Job) -> Result<(), Failure> {
        let (settings, user) = (&self.config.accounting, &job.owner.name);
        if !settings.track_wckeys && !settings.enforce_wckeys {
            return Ok(());
        }
        let person = self.accounting.directory().users.get(user);
        let default = person.and_then(|person| person.default_wckey.as_ref());
        let is_own = |key: &Name| person.is_some_and(|it| it.all_wckeys().any(|own| own.eq_ignore_ascii_case(key)));
        // `AccountingStorageEnforce=all` must not refuse every job of a cluster that has never used keys.
        let any_added = || self.accounting.directory().users.values().any(|person| !person.wckeys.is_empty());
        if settings.enforce_wckeys && any_added() && !job.spec.wckey.as_ref().or(default).is_some_and(is_own) {
            let fix = format!("choose one with --wckey; `sacctmgr show wckey user={user}` lists them");
            return Err(FailureKind::Other("Invalid wckey specification".into()).because(fix));
        }
        if let Some(default) = default.filter(|_| job.spec.wckey.is_none()) {
            Arc::make_mut(&mut job.spec).wckey = Some(format!("*{default}").into());
        }
        Ok(())
    }

    /// Checks the label that a new job asks for, or gives it one, and decides whether it shares nodes by it.
    pub(super) fn settle_mcs(&self, caller: &Caller, job: &mut Job, is_new: bool) -> Result<(), Failure> {
        let settings = &self.config.mcs;
        let asked = job.spec.needs.mcs.as_deref().cloned().unwrap_or_default();
        let Some(source) = settings.source.filter(|_| settings.enforced || asked != Mcs::default()) else {
            return Ok(());
        };
        let choices: Vec<&Name> = match source {
            McsSource::User => vec![&job.owner.name],
            McsSource::Account => job.terms.account.iter().collect(),
            // Only the owner's own request comes with the owner's groups.
            McsSource::Group if caller.user.uid == job.owner.uid => {
                let is_own = |group: &&Name| caller.groups.contains(group) || **group == job.owner.group;
                settings.groups.iter().filter(is_own).collect()
            }
            McsSource::Group | McsSource::Label => asked.label.iter().collect(),
        };
        let label = match &asked.label {
            Some(label) if choices.contains(&label) => Some(label.clone()),
            Some(_) if is_new => return Err(bad_label(&choices)),
            _ => choices.first().copied().cloned(),
        };
        if label.is_none() && settings.enforced && is_new {
            return Err(bad_label(&choices));
        }
        let exclusive = label.is_some()
            && match settings.selection {
                McsSelection::Never => false,
                McsSelection::OnDemand => asked.exclusive,
                McsSelection::Always => true,
            };
        Arc::make_mut(&mut job.spec).needs.mcs = Some(Box::new(Mcs { label, exclusive }));
        Ok(())
    }
}

fn bad_label(choices: &[&Name]) -> Failure {
    let fix = match choices {
        [] => "MCSPlugin needs a label, and there is none that this job could be given".into(),
        _ => format!("--mcs-label may be: {}", choices.iter().map(|it| it.as_str()).collect::<Vec<_>>().join(", ")),
    };
    FailureKind::Other("Invalid mcs_label specified".into()).because(fix)
}
