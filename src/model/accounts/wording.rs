//! Limits and settings as `sacctmgr` prints them.

use super::{Limit, Limits, Measure, ResourceSetting, Scope, SetEdit, Setting};
use crate::model::PreemptMode;
use crate::model::text::{duration, size};

/// With commas between.
pub fn join(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    items.into_iter().map(|item| item.as_ref().to_owned()).collect::<Vec<_>>().join(",")
}

impl Limit {
    pub fn name_on_qos(self) -> String {
        let is_bare = self.scope() == Scope::User && !self.measure().is_by_resource();
        format!("{}{}", self.name(), if is_bare { "PerUser" } else { "" })
    }

    /// One of its values, with any unit.
    pub fn format(self, resource: &str, value: u64) -> String {
        match self.measure() {
            Measure::Wall => duration::long(i64::try_from(value).unwrap_or(i64::MAX).saturating_mul(60)),
            _ if resource == "mem" => size::format_mb(value),
            _ => value.to_string(),
        }
    }

    fn format_all<'a>(self, values: impl Iterator<Item = (&'a str, Option<u64>)>) -> String {
        let mut values: Vec<_> = values.collect();
        values.sort_unstable();
        join(values.into_iter().map(|(resource, value)| {
            let value = value.map_or_else(|| "-1".into(), |value| self.format(resource, value));
            if resource.is_empty() { value } else { format!("{resource}={value}") }
        }))
    }
}

impl Limits {
    /// Empty if the limit is not set.
    pub fn format(&self, limit: Limit) -> String {
        limit.format_all(self.of(limit).map(|bound| (bound.resource.as_str(), Some(bound.value))))
    }
}

pub fn preempt_mode_name(mode: Option<PreemptMode>, within: bool) -> String {
    let name = match mode {
        None | Some(PreemptMode::Off) if within => return "within".into(),
        None | Some(PreemptMode::Off) => "cluster",
        Some(PreemptMode::Suspend) => "suspend",
        Some(PreemptMode::Requeue) => "requeue",
        Some(PreemptMode::Cancel) => "cancel",
    };
    format!("{}{name}", if within { "within," } else { "" })
}

impl<T> SetEdit<T> {
    fn format(&self, name: impl Fn(&T) -> &str) -> String {
        let signed =
            |sign: &str, items: &[T]| items.iter().map(|item| format!("{sign}{}", name(item))).collect::<Vec<_>>();
        let mut words = match self {
            Self::Replace(items) => signed("", items),
            Self::Adjust { add, remove } => [signed("+", add), signed("-", remove)].concat(),
        };
        words.sort_unstable();
        join(words)
    }
}

impl Setting {
    /// Its name and its value.
    pub fn describe(&self, on_qos: bool) -> (String, String) {
        fn or_none(value: &Option<impl ToString>) -> String {
            value.as_ref().map_or_else(|| "NONE".into(), ToString::to_string)
        }
        let factor = |value: &Option<f64>| or_none(&value.map(|value| format!("{value:.4}")));
        let (name, value) = match self {
            Self::Description(text) => ("Description", text.to_string()),
            Self::Organization(text) => ("Organization", text.to_string()),
            Self::Parent(name) => ("Parent", name.to_string()),
            Self::DefaultAccount(name) => ("Default Account", name.to_string()),
            Self::DefaultWckey(name) => ("Default WCKey", or_none(name)),
            Self::Level(level) => ("Admin Level", level.name().into()),
            Self::NewName(name) => ("NewName", name.to_string()),
            Self::Share(share) => ("Fairshare", share.to_string()),
            Self::Priority(priority) => ("Priority", or_none(priority)),
            Self::Qos(edit) => ("QOS", edit.format(|name| name)),
            Self::DefaultQos(name) => ("DefQOS", or_none(name)),
            Self::Comment(text) => ("Comment", text.to_string()),
            Self::Limit(limit, values) => {
                let values = limit.format_all(values.iter().map(|(resource, value)| (resource.as_str(), *value)));
                let name = if on_qos { limit.name_on_qos() } else { limit.name().into() };
                return (name, if values == "-1" { "NONE".into() } else { values });
            }
            Self::RawUsage(usage) => ("RawUsage", usage.to_string()),
            Self::Flags(edit) => ("Flags", edit.format(|flag| flag.name())),
            Self::Preempts(edit) => ("Preempt", edit.format(|name| name)),
            Self::PreemptMode { mode, within } => ("PreemptMode", preempt_mode_name(*mode, *within).to_uppercase()),
            Self::GraceTime(seconds) => ("GraceTime", seconds.to_string()),
            Self::ExemptTime(seconds) => ("PreemptExemptTime", or_none(&seconds.map(duration::long))),
            Self::UsageFactor(value) => ("UsageFactor", factor(value)),
            Self::UsageThreshold(value) => ("UsageThreshold", factor(value)),
            Self::LimitFactor(value) => ("LimitFactor", factor(value)),
            Self::Resource(ResourceSetting::ServerType(name)) => ("ServerType", name.to_string()),
            Self::Resource(ResourceSetting::Count(count)) => ("Count", count.to_string()),
            Self::Resource(ResourceSetting::Allowed(part)) => ("Allowed", part.to_string()),
            Self::Resource(ResourceSetting::Absolute(is_set)) => {
                ("Flags", if *is_set { "Absolute" } else { "" }.into())
            }
            Self::Resource(ResourceSetting::LastConsumed(count)) => ("LastConsumed", count.to_string()),
        };
        (name.into(), value)
    }
}
