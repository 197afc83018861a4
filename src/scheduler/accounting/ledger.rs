//! The stored usage of every user in every account and partition, and of every QOS.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::meter::Meter;
use crate::model::accounts::*;
use crate::model::{Name, Seconds, Timestamp};

#[derive(Clone)]
pub struct Ledger {
    pub half_life: Seconds,
    meters: imbl::OrdMap<Spender, Arc<Meter>>,
    /// The QOS that have `NoDecay`.
    spared: Arc<BTreeSet<Name>>,
    changed: imbl::OrdSet<Spender>,
}

impl Ledger {
    pub fn new(half_life: Seconds) -> Self {
        Self { half_life, meters: imbl::OrdMap::new(), spared: Arc::default(), changed: imbl::OrdSet::new() }
    }

    pub fn restore(&mut self, spender: Spender, reading: Reading) {
        self.meters.insert(spender, Arc::new(Meter::new(reading, self.half_life)));
    }

    pub fn get(&self, spender: &Spender) -> Option<&Meter> {
        self.meters.get(spender).map(Arc::as_ref)
    }

    pub fn members(&self) -> impl Iterator<Item = (&Member, &Meter)> {
        self.meters.iter().filter_map(|(spender, meter)| match spender {
            Spender::Member(member) => Some((member, meter.as_ref())),
            Spender::Qos(_) => None,
        })
    }

    pub fn meter_mut(&mut self, spender: Spender) -> &mut Meter {
        let half_life = self.half_life_of(&spender);
        self.changed.insert(spender.clone());
        Arc::make_mut(self.meters.entry(spender).or_insert_with(|| Arc::new(Meter::new(Reading::default(), half_life))))
    }

    pub fn set_half_life(&mut self, half_life: Seconds, now: Timestamp) {
        self.half_life = half_life;
        self.align(Some(now));
    }

    /// Follows the QOS's `NoDecay` flags from `since`, or from each meter's last reading.
    pub fn spare(&mut self, directory: &Directory, since: Option<Timestamp>) {
        let spared = directory.qos.iter().filter(|(_, qos)| qos.has(QosFlag::NoDecay));
        self.spared = Arc::new(spared.map(|(name, _)| name.clone()).collect());
        self.align(since);
    }

    pub fn start_period(&mut self, at: Timestamp) {
        let spared = self.spared.clone();
        self.reset(at, |spender| !matches!(spender, Spender::Qos(name) if spared.contains(name)));
    }

    pub fn reset(&mut self, at: Timestamp, chosen: impl Fn(&Spender) -> bool) {
        for spender in self.select(|spender, _| chosen(spender)) {
            self.meter_mut(spender).reset(at);
        }
    }

    pub fn forget(&mut self, chosen: impl Fn(&Spender) -> bool) {
        for spender in self.select(|spender, _| chosen(spender)) {
            self.meters.remove(&spender);
            self.changed.insert(spender);
        }
    }

    /// Moves the usage of a user, who has no running jobs, to a new name.
    pub fn rename(&mut self, old: &Name, new: &Name, now: Timestamp) {
        for (member, from) in self.clone().members().filter(|(member, _)| member.user == *old) {
            let to = self.meter_mut(Spender::Member(Member { user: new.clone(), ..member.clone() }));
            to.advance(now);
            to.absorb(from);
        }
        self.forget(|spender| matches!(spender, Spender::Member(member) if member.user == *old));
    }

    pub fn take_changes(&mut self) -> impl Iterator<Item = (RecordKey, Option<Record>)> {
        std::mem::take(&mut self.changed).into_iter().map(|spender| {
            let record = self.get(&spender).map(|meter| Record::Usage(spender.clone(), meter.reading.clone()));
            (RecordKey::Usage(spender), record)
        })
    }

    pub fn is_spared(&self, spender: &Spender) -> bool {
        matches!(spender, Spender::Qos(name) if self.spared.contains(name))
    }

    fn half_life_of(&self, spender: &Spender) -> Seconds {
        if self.is_spared(spender) { 0 } else { self.half_life }
    }

    /// Gives each meter the half-life that it should have. Time before `since` passes under the old one.
    fn align(&mut self, since: Option<Timestamp>) {
        for spender in self.select(|spender, meter| meter.half_life != self.half_life_of(spender)) {
            let half_life = self.half_life_of(&spender);
            let meter = self.meter_mut(spender);
            if let Some(since) = since {
                meter.advance(since);
            }
            meter.half_life = half_life;
        }
    }

    pub fn select(&self, chosen: impl Fn(&Spender, &Meter) -> bool) -> Vec<Spender> {
        self.meters
            .iter()
            .filter(|(spender, meter)| chosen(spender, meter))
            .map(|(spender, _)| spender.clone())
            .collect()
    }
}
