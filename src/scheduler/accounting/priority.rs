//! The multifactor priority.

use super::books::Accounting;
use super::holding::counted_seconds;
use crate::model::accounts::{Factors, Priority};
use crate::model::{Job, Name, Partition, Tres};

/// Under `priority/basic`, each job's priority is this less its id.
const FIRST_IN_ORDER: i64 = 0xffff_0000;

fn fraction(part: impl Into<f64>, whole: impl Into<f64>) -> f64 {
    let whole = whole.into();
    if whole > 0.0 { part.into() / whole } else { 0.0 }
}

impl Accounting {
    pub fn priority(&self, job: &Job, partition: &Partition) -> Priority {
        self.priority_from(job, || {
            self.add_own_factors(self.shared_factors(job, partition), job, self.capacity.partition(&partition.name))
        })
    }

    /// `priority` for many jobs in a row, which looks up what their owners have in common only once.
    pub fn ranker<'a>(&'a self) -> impl FnMut(&Job, &'a Partition) -> Priority {
        let mut known = foldhash::HashMap::<(u32, *const Partition), (Option<Name>, Name, Factors, &Tres)>::default();
        move |job, partition| {
            self.priority_from(job, || {
                let (account, qos) = (&job.terms.account, &job.terms.qos);
                let look_up = || {
                    (
                        account.clone(),
                        qos.clone(),
                        self.shared_factors(job, partition),
                        self.capacity.partition(&partition.name),
                    )
                };
                let last = known.entry((job.owner.uid, partition)).or_insert_with(look_up);
                if (&last.0, &last.1) != (account, qos) {
                    *last = look_up();
                }
                self.add_own_factors(last.2, job, last.3)
            })
        }
    }

    fn priority_from(&self, job: &Job, factors: impl FnOnce() -> Factors) -> Priority {
        match job.pinned_priority {
            _ if job.hold.is_some() => Priority::Held,
            Some(value) => Priority::Pinned(value),
            None if self.config.priority.multifactor => Priority::Computed(factors()),
            None => {
                let value = FIRST_IN_ORDER - i64::from(job.family().0) - i64::from(job.spec.nice);
                Priority::InOrder(value.clamp(1, u32::MAX.into()) as u32)
            }
        }
    }

    /// The part of the cluster's CPUs, memory or GPUs, whichever is greatest. It is never zero.
    pub fn share_of_cluster(&self, tres: &Tres) -> f64 {
        let (whole, part) = (&self.capacity.cluster, |own: u64, all: u64| own as f64 / all.max(1) as f64);
        let memory_mb = if self.config.scheduling.memory_is_consumable { tres.memory_mb } else { 0 };
        let gpus = part(tres.get("gres/gpu"), whole.get("gres/gpu"));
        part(tres.cpus.max(1), whole.cpus).max(part(memory_mb, whole.memory_mb)).max(gpus)
    }

    /// The terms of the TRES factor: each resource, and its weighted part.
    pub fn tres_factors<'a>(&'a self, job: &'a Job, partition: &'a Partition) -> impl Iterator<Item = (&'a str, f64)> {
        self.tres_terms(job, self.capacity.partition(&partition.name))
    }

    fn tres_terms<'a>(&'a self, job: &'a Job, whole: &'a Tres) -> impl Iterator<Item = (&'a str, f64)> {
        self.config.priority.weight_tres.weights.iter().map(move |(resource, weight)| {
            let whole = if self.weights.scale_tres { whole.get(resource) } else { 1 };
            (resource.as_str(), weight * fraction(job.terms.requested.get(resource) as f64, whole as f64))
        })
    }

    /// `whole` is all that the partition has.
    fn add_own_factors(&self, shared: Factors, job: &Job, whole: &Tres) -> Factors {
        let settings = &self.config.priority;
        Factors {
            age: weigh(settings.weight_age, || self.age(job)),
            job_size: weigh(settings.weight_job_size, || self.size(job)),
            tres: self.tres_terms(job, whole).fold(0.0, |sum, (_, part)| sum + part),
            nice: job.spec.nice,
            site: job.spec.site_factor,
            ..shared
        }
    }

    /// Those that are the same for all jobs of one user, account, QOS and partition.
    fn shared_factors(&self, job: &Job, partition: &Partition) -> Factors {
        let (settings, weights, tree) = (&self.config.priority, &*self.weights, &*self.tree);
        let branch = (settings.weight_fair_share > 0 || settings.weight_association > 0)
            .then(|| tree.association(job.terms.account.as_ref(), &job.owner.name, &partition.name))
            .flatten();
        let own_priority = || branch.and_then(|branch| tree.branches[branch].rules.priority).unwrap_or(0);
        let qos_priority = || tree.qos.get(&job.terms.qos).map_or(0, |qos| qos.priority);
        let scale = |is_scaled: bool, highest: u32| if is_scaled { highest } else { 1 };
        Factors {
            association: weigh(settings.weight_association, || {
                fraction(own_priority(), scale(weights.scale_association, tree.highest_priority))
            }),
            fair_share: weigh(settings.weight_fair_share, || self.view.shares.factor(branch, &job.owner.name)),
            partition: weigh(settings.weight_partition, || {
                fraction(partition.priority_job_factor, weights.partition_scale)
            }),
            qos: weigh(settings.weight_qos, || {
                fraction(qos_priority(), scale(weights.scale_qos, tree.highest_qos_priority))
            }),
            idle_user: weigh(settings.weight_idle_user, || f64::from(self.is_idle(job.owner.uid))),
            ..Factors::default()
        }
    }

    fn age(&self, job: &Job) -> f64 {
        let since = if self.weights.accrue_always { Some(job.submitted) } else { self.accrual.start_of(job) };
        let full = self.config.priority.max_age.max(1);
        since.map_or(0.0, |since| (self.view.at - since).clamp(0, full) as f64 / full as f64)
    }

    fn size(&self, job: &Job) -> f64 {
        let (asked, cluster) = (&job.terms.requested, &self.capacity.cluster);
        let nodes = fraction(asked.nodes as f64, cluster.nodes as f64);
        let cpus = fraction(asked.cpus as f64, cluster.cpus as f64);
        let size = if self.weights.size_per_minute {
            nodes.max(cpus) / (counted_seconds(job.terms.time_limit) / 60).max(1) as f64
        } else {
            (nodes + cpus) / 2.0
        };
        if self.config.priority.favor_small { 1.0 - size.min(1.0) } else { size.min(1.0) }
    }
}

/// A factor without weight is not worked out.
fn weigh(weight: u32, factor: impl FnOnce() -> f64) -> f64 {
    if weight == 0 { 0.0 } else { f64::from(weight) * factor() }
}
