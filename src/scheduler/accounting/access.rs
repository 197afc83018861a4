//! Who may use which account, QOS and partition, and who may act for others.

use super::books::Accounting;
use super::limit_hit::LimitHit;
use crate::model::accounts::*;
use crate::model::{Failure, FailureKind, Job, Name, Partition, User};

impl Accounting {
    pub fn level(&self, user: &User) -> AdminLevel {
        if user.uid == 0 || user.name == self.config.controller.admin_user {
            return AdminLevel::Admin;
        }
        self.directory().users.get(&user.name).map_or(AdminLevel::None, |person| person.level)
    }

    pub fn coordinates(&self, user: &User, account: &str) -> bool {
        self.directory().coordinates(&user.name, account)
    }

    /// The account of each of the user's associations.
    pub fn accounts_of(&self, user: &User) -> impl Iterator<Item = &Name> {
        self.tree.branches_of(&user.name).map(|branch| &branch.key.account)
    }

    pub fn is_within(&self, account: &str, ancestor: &str) -> bool {
        self.directory().is_within(account, ancestor)
    }

    pub fn has_account(&self, name: &str) -> bool {
        self.tree.account(name).is_some()
    }

    pub fn has_qos(&self, name: &str) -> bool {
        self.tree.qos.contains_key(name)
    }

    pub fn qos_has(&self, qos: &str, flag: QosFlag) -> bool {
        self.tree.qos.get(qos).is_some_and(|qos| qos.has(flag))
    }

    pub fn may_preempt(&self, preemptor_qos: &str, victim_qos: &str) -> bool {
        let allows = |qos: &Qos| {
            if preemptor_qos == victim_qos { qos.preempts_within } else { qos.preempts.contains(victim_qos) }
        };
        self.tree.qos.get(preemptor_qos).is_some_and(allows)
    }

    pub fn preemption(&self, qos: &str) -> QosPreemption {
        self.tree.qos.get(qos).map_or_else(QosPreemption::default, |qos| QosPreemption {
            mode: qos.preempt_mode,
            grace_time: qos.grace_time,
            exempt_time: qos.exempt_time,
            priority: qos.priority,
        })
    }

    /// The account and the QOS of a job that asks for these. Where QOS are not enforced, an unknown one gives none.
    pub fn enrol(
        &self,
        user: &User,
        account: Option<&Name>,
        qos: Option<&Name>,
        partition: &Partition,
    ) -> Result<(Option<Name>, Name), Failure> {
        let lower = |name: &Name| Name::from(name.to_lowercase());
        let settings = &self.config.accounting;
        let default = self.directory().users.get(&user.name).and_then(|person| person.default_account.as_ref());
        let asked = account.filter(|name| !name.is_empty()).map(lower).or_else(|| default.cloned());
        let find = |account| {
            self.tree.association(account, &user.name, &partition.name).map(|index| &self.tree.branches[index])
        };
        let branch = match find(asked.as_ref()) {
            None if settings.enforce_associations => {
                return Err(FailureKind::BadAccount.because(self.no_association(user, asked.as_ref(), partition)));
            }
            None => find(default),
            found => found,
        };
        let qos = qos.filter(|name| !name.is_empty()).map_or_else(|| default_qos(branch), lower);
        if let Some(why) = self.bad_qos(branch, &qos) {
            return Err(FailureKind::BadQos.because(why));
        }
        let qos = if self.has_qos(&qos) { qos } else { Name::default() };
        Ok((branch.map(|branch| branch.key.account.clone()).or(asked), qos))
    }

    /// Whether the partition takes jobs of this account and QOS.
    pub fn check_access(&self, job: &Job, partition: &Partition) -> Result<(), Failure> {
        let account = self.account_barred(job, partition).map(|hit| FailureKind::BadAccount.because(hit.to_string()));
        let barred =
            account.or_else(|| qos_barred(job, partition).map(|hit| FailureKind::BadQos.because(hit.to_string())));
        barred.map_or(Ok(()), Err)
    }

    /// Whether a job that was accepted may still use its account and QOS here.
    pub(super) fn check_standing(&self, job: &Job, partition: &Partition) -> Result<(), LimitHit> {
        if let Some(hit) = self.account_barred(job, partition).or_else(|| qos_barred(job, partition)) {
            return Err(hit);
        }
        if !self.config.accounting.enforce_associations {
            return Ok(());
        }
        let account = job.terms.account.as_ref();
        let Some(branch) = self.tree.association(account, &job.owner.name, &partition.name) else {
            return Err(LimitHit::barred("InvalidAccount", self.no_association(&job.owner, account, partition)));
        };
        if let Some(why) = self.bad_qos(Some(&self.tree.branches[branch]), &job.terms.qos) {
            return Err(LimitHit::barred("InvalidQOS", why));
        }
        let standing = self.view.shares.standings.get(branch);
        match (self.tree.qos.get(&job.terms.qos).and_then(|qos| qos.usage_threshold), standing) {
            (Some(least), Some(standing)) if standing.norm_shares < least * standing.effective_usage => {
                let why =
                    format!("QOS {} needs shares of at least {least} times usage (UsageThreshold)", job.terms.qos);
                Err(LimitHit::barred("QOSUsageThreshold", why))
            }
            _ => Ok(()),
        }
    }

    /// The QOS whose limits apply to a job, the stronger first.
    pub(super) fn qos_in_force<'a>(
        &'a self,
        own: &str,
        partition: Option<&Partition>,
    ) -> impl Iterator<Item = (&'a Name, &'a Qos)> + use<'a> {
        let partitions = partition.and_then(|partition| partition.qos.as_ref()).filter(|name| *name != own);
        let partitions = partitions.and_then(|name| self.tree.qos.get_key_value(name));
        let own = self.tree.qos.get_key_value(own);
        let overrides = own.is_some_and(|(_, qos)| qos.has(QosFlag::OverPartQos));
        if overrides { [own, partitions] } else { [partitions, own] }.into_iter().flatten()
    }

    fn bad_qos(&self, branch: Option<&Branch>, qos: &Name) -> Option<String> {
        let granted = branch.filter(|_| self.config.accounting.enforce_qos)?.rules.qos.granted();
        (!granted.contains(qos)).then(|| {
            let problem = if self.has_qos(qos) { "this user and account may not use" } else { "there is no" };
            format!("{problem} QOS {qos}; the choices are: {}", join(granted))
        })
    }

    fn no_association(&self, user: &User, account: Option<&Name>, partition: &Partition) -> String {
        let name = &user.name;
        let usable = self
            .tree
            .branches_of(name)
            .filter(|branch| branch.key.partition.as_ref().is_none_or(|own| *own == partition.name));
        let usable: std::collections::BTreeSet<_> = usable.map(|branch| &branch.key.account).collect();
        match account {
            Some(account) if !usable.is_empty() => {
                format!(
                    "user {name} may not use account {account} in partition {}; the choices are: {}",
                    partition.name,
                    join(usable)
                )
            }
            _ => format!(
                "user {name} has no account for partition {}; an administrator can run `sacctmgr add user {name} account=NAME`",
                partition.name
            ),
        }
    }

    /// As on Slurm, a partition's lists of accounts bind only where associations are enforced.
    fn account_barred(&self, job: &Job, partition: &Partition) -> Option<LimitHit> {
        let account = job.terms.account.as_ref().filter(|_| self.config.accounting.enforce_associations)?;
        let is_listed = |list: &[Name]| {
            self.directory().lineage(account).any(|(name, _)| list.iter().any(|each| each.eq_ignore_ascii_case(name)))
        };
        let why = match (&partition.allow_accounts[..], &partition.deny_accounts[..]) {
            ([], []) => return None,
            ([], denied) => is_listed(denied).then(|| format!("is closed to accounts {}", join(denied)))?,
            (allowed, _) => (!is_listed(allowed)).then(|| format!("is only for accounts {}", join(allowed)))?,
        };
        Some(LimitHit::barred(
            "PartitionConfig",
            format!("partition {} {why}, and the job's is {account}", partition.name),
        ))
    }
}

fn qos_barred(job: &Job, partition: &Partition) -> Option<LimitHit> {
    let (name, qos) = (&partition.name, &job.terms.qos);
    let is_listed = |list: &[Name]| list.iter().any(|each| each.eq_ignore_ascii_case(qos));
    let why = match (&partition.allow_qos[..], &partition.deny_qos[..]) {
        ([], denied) => is_listed(denied).then(|| format!("{name} denies {} including {qos}", join(denied)))?,
        (allowed, _) => (!is_listed(allowed)).then(|| format!("{name} allows {} not {qos}", join(allowed)))?,
    };
    let reason = format!("Job's QOS not permitted to use this partition ({why})");
    Some(LimitHit::barred(&reason, format!("the job's QOS may not use the partition: {why}")))
}

fn default_qos(branch: Option<&Branch>) -> Name {
    let own = branch.and_then(|Branch { rules, .. }| {
        let granted = rules.qos.granted();
        rules.default_qos.as_ref().or(granted.first().filter(|_| granted.len() == 1))
    });
    own.cloned().unwrap_or(Name::new_static(NORMAL))
}
