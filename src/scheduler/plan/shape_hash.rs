//! What tells apart jobs that the planner has to try separately.

use std::hash::BuildHasher;

use crate::model::Job;

/// A hash of all that the planner looks at. It is keyed at random, and wide enough never to collide by chance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShapeHash(u64);

impl ShapeHash {
    pub fn of(job: &Job, partition: usize) -> Self {
        static HASHER: std::sync::LazyLock<std::hash::RandomState> = std::sync::LazyLock::new(Default::default);
        let (spec, terms) = (&job.spec, &job.terms);
        let who = (
            job.owner.uid,
            &terms.account,
            &terms.qos,
            &spec.reservation,
            spec.warning.filter(|it| it.yields_to_reservation).map(|it| it.seconds_before),
        );
        let when = (spec.time_limit, spec.time_min, spec.deadline, terms.time_limit);
        let switches = spec.annotations.as_ref().and_then(|each| Some((each.switches?, job.eligible)));
        Self(HASHER.hash_one((partition, who, when, &spec.needs, terms.memory, &spec.component, switches)))
    }
}
