//! What a job costs each second.

use super::books::Accounting;
use crate::model::accounts::{Amount, Amounts, WALL};
use crate::model::{Partition, Tres};

/// Lifts a sum such as ten times 0.1 over the whole number that it is meant to be.
const ROUNDING: f64 = 1e-9;

impl Accounting {
    /// The `billing` of a job that holds `tres`. Fair share is charged the fraction as well.
    pub fn billing(&self, partition: &Partition, tres: &Tres) -> u64 {
        (self.prices(Some(partition), tres).map(|(_, _, price)| price).sum::<f64>() + ROUNDING) as u64
    }

    pub(super) fn rate(&self, partition: Option<&Partition>, tres: &Tres, usage_factor: f64) -> Amounts {
        let priced = self.prices(partition, tres).filter(|(_, count, _)| *count > 0).chain([(WALL, 1, 0.0)]);
        let amount = |count: f64, price: f64| Amount {
            held: count,
            counted: count * usage_factor,
            billed: price * usage_factor,
        };
        Amounts(priced.map(|(resource, count, price)| (resource.into(), amount(count as f64, price))).collect())
    }

    /// Each resource, its count, and its part of the bill.
    fn prices<'a>(
        &self,
        partition: Option<&'a Partition>,
        tres: &'a Tres,
    ) -> impl Iterator<Item = (&'a str, u64, f64)> {
        let weights = partition.and_then(|partition| partition.billing.as_ref());
        let price = move |resource: &str, count: u64| match weights {
            _ if resource == "billing" => 0.0,
            Some(billing) => billing
                .weights
                .iter()
                .find(|(name, _)| name == resource)
                .map_or(0.0, |(_, weight)| weight * count as f64),
            None if resource == "cpu" => count as f64,
            None => 0.0,
        };
        let is_on_node = |resource: &str| !resource.starts_with("license/");
        let dearest = self.weights.bill_dearest.then(|| {
            let on_nodes = tres.iter().filter(|(resource, _)| is_on_node(resource));
            on_nodes.reduce(|best, next| if price(next.0, next.1) > price(best.0, best.1) { next } else { best })
        });
        tres.iter().map(move |(resource, count)| {
            let is_waived = dearest.flatten().is_some_and(|(dearest, _)| resource != dearest && is_on_node(resource));
            (resource, count, if is_waived { 0.0 } else { price(resource, count) })
        })
    }
}
