//! Requests for generic resources: `gpu`, `gpu:2`, `gpu:a100:2,shard:1`.

use super::{TextError, after_prefix, items, scaled_count};
use crate::model::{GPU, GresNeed, Per};

/// `NAME[:TYPE][:COUNT]` each, or `none`. A count of zero asks for nothing, and the last of a repeated kind wins.
pub fn parse(text: &str, per: Per) -> Result<Vec<GresNeed>, TextError> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(Vec::new());
    }
    let need = |item: &str| {
        read(after_prefix(item, "gres/").or_else(|| after_prefix(item, "gres:")).unwrap_or(item), per)
            .ok_or_else(|| TextError::new(item, "a generic resource", "write NAME[:TYPE][:COUNT], as in gpu:a100:2"))
    };
    collect(items(text).map(need))
}

/// `[TYPE:]COUNT` each, as `--gpus` takes them. A type alone is one GPU.
pub fn parse_gpus(text: &str, per: Per) -> Result<Vec<GresNeed>, TextError> {
    let need = |item: &str| {
        read(&format!("{GPU}:{item}"), per)
            .ok_or_else(|| TextError::new(item, "a number of GPUs", "write [TYPE:]COUNT, as in 2 or a100:2"))
    };
    collect(items(text).map(need))
}

fn collect(parsed: impl Iterator<Item = Result<GresNeed, TextError>>) -> Result<Vec<GresNeed>, TextError> {
    let mut needs: Vec<GresNeed> = Vec::new();
    for need in parsed {
        let need = need?;
        if needs.len() >= 256 {
            return Err(TextError::new(&need.name, "allowed", "ask for at most 256 kinds of resource"));
        }
        needs.retain(|earlier| (&earlier.name, &earlier.kind) != (&need.name, &need.kind));
        needs.extend((need.count > 0).then_some(need));
    }
    Ok(needs)
}

fn read(item: &str, per: Per) -> Option<GresNeed> {
    let parts: Vec<&str> = item.splitn(4, [':', '=']).collect();
    let (name, kind, count) = match parts[..] {
        _ if parts.iter().any(|part| part.is_empty() || part.starts_with('-')) => return None,
        [name] => (name, None, 1),
        [name, last] => scaled_count(last).map_or((name, Some(last), 1), |count| (name, None, count)),
        [name, kind, count] => (name, Some(kind), scaled_count(count)?),
        _ => return None,
    };
    Some(GresNeed { name: name.into(), kind: kind.map(Into::into), count, per })
}

/// The needs that are counted this way, as in `gres/gpu:a100:2`.
pub fn format(needs: &[GresNeed], per: Per) -> Option<String> {
    let separator = if per == Per::Task { "=" } else { ":" };
    let mut listed = None;
    for need in needs.iter().filter(|need| need.per == per) {
        let text = listed.get_or_insert_with(|| String::with_capacity(24));
        text.extend([if text.is_empty() { "gres/" } else { ",gres/" }, &need.name]);
        text.extend(need.kind.iter().flat_map(|kind| [":", kind]));
        text.extend([separator, itoa::Buffer::new().format(need.count)]);
    }
    listed
}
