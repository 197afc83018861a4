//! Usage that was run up under another scheduler.

use super::books::Accounting;
use super::calendar;
use super::meter::Meter;
use crate::model::Timestamp;
use crate::model::accounts::{Amounts, ImportedUsage, Reading, Spender};

impl Accounting {
    /// Takes out what the last import brought, and adds `usage` as it stood at `taken`. What jobs used here stays.
    pub fn import_usage(&mut self, usage: &[(Spender, Amounts)], taken: Timestamp, now: Timestamp) {
        for spender in self.ledger.select(|_, meter| meter.reading.imported.is_some()) {
            let reading = &mut self.ledger.meter_mut(spender).reading;
            if let Some(old) = reading.imported.take() {
                reading.raw.add(&old.raw, -1.0);
                reading.decayed.add(&old.decayed, -1.0);
            }
        }
        let is_of_last_period =
            calendar::next_period(&self.config.priority.usage_reset, taken).is_some_and(|start| start <= now);
        for (spender, amounts) in usage {
            if is_of_last_period && !self.ledger.is_spared(spender) {
                continue;
            }
            let meter = self.ledger.meter_mut(spender.clone());
            meter.advance(now);
            let then = Reading { at: taken, raw: amounts.clone(), decayed: amounts.clone(), ..Reading::default() };
            let mut brought = Meter::new(then, meter.half_life);
            brought.advance(now);
            meter.absorb(&brought);
            let Reading { raw, decayed, .. } = brought.reading;
            meter.reading.imported = Some(Box::new(ImportedUsage { raw, decayed }));
        }
        self.recount(now);
    }
}
