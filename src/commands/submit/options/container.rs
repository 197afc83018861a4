//! The options that pyxis adds to Slurm.

use super::Options;
use super::values::{Bad, Parsed, Value};
use crate::model::text::excerpt;
use crate::model::{Container, Mount};

pub fn container(options: &mut Options) -> &mut Container {
    options.container.get_or_insert_default()
}

/// `SOURCE[:TARGET[:FLAG+FLAG]]`, separated by commas.
pub fn mounts(options: &mut Options, value: &Value) -> Parsed<()> {
    for item in value.bytes.split(|&byte| byte == b',').filter(|item| !item.is_empty()) {
        let refuse = |fix: &str| Bad::Value(format!("`{}`: {fix}", excerpt(&String::from_utf8_lossy(item))));
        let (source, target, flags) = match Vec::from_iter(item.split(|&byte| byte == b':'))[..] {
            [both] => (both, both, &b""[..]),
            [source, target] => (source, target, &b""[..]),
            [source, target, flags] => (source, target, flags),
            _ => return Err(refuse("write SOURCE:TARGET or SOURCE:TARGET:ro")),
        };
        if !(source.starts_with(b"/") || source.starts_with(b".")) || !target.starts_with(b"/") {
            return Err(refuse("the source starts with / or ./, and the target with /"));
        }
        let flags = Vec::from_iter(flags.split(|&byte| byte == b'+'));
        let known = ["", "ro", "rw", "bind", "rbind", "private", "rprivate", "slave", "rslave", "x-create=auto"];
        if !flags.iter().all(|flag| known.iter().any(|known| known.as_bytes() == *flag)) {
            return Err(refuse("of the flags, only ro and rw can be had"));
        }
        let is_read_only = flags.contains(&&b"ro"[..]);
        container(options).mounts.push(Mount {
            source: source.to_vec().into(),
            target: target.to_vec().into(),
            is_read_only,
        });
    }
    Ok(())
}

/// What pyxis allows after a colon only chooses between making and reusing, which is found out here.
pub fn name(options: &mut Options, value: &Value) -> Parsed<()> {
    let name = value.split(':').next().unwrap_or_default();
    if name.is_empty() || name.len() > 200 || name.contains(['/', '\0']) {
        return Err(Bad::Value("a name has 1 to 200 bytes, and no slash".into()));
    }
    container(options).name = Some(name.into());
    Ok(())
}
