//! The values of `--cpu-bind` and `--gpu-bind`.

use anyhow::{Context, bail};

use crate::model::FailureKind;
use crate::protocol::step::{CpuBinding, GpuBinding};

/// The most that `*COUNT` may repeat an entry.
const MOST_REPEATS: usize = 4096;

pub fn of_cpus(text: &str) -> anyhow::Result<CpuBinding> {
    let lowered = text.to_ascii_lowercase();
    let listed = |list, entry| {
        lists(list, entry).map(CpuBinding::Listed).with_context(|| format!("--cpu-bind={text} has a bad list"))
    };
    Ok(match split(&lowered) {
        ("", _) => CpuBinding::Automatic,
        ("no" | "none", _) => CpuBinding::None,
        ("rank" | "thread" | "threads" | "core" | "cores", _) => CpuBinding::Shares,
        ("socket" | "sockets" | "ldom" | "ldoms" | "rank_ldom", _) => CpuBinding::Sockets,
        ("map_cpu", list) => listed(list, number)?,
        ("mask_cpu", list) => listed(list, mask)?,
        _ => bail!(
            "--cpu-bind={text} is not supported; use none, threads, cores, sockets, ldoms, map_cpu:LIST or mask_cpu:LIST"
        ),
    })
}

pub fn of_gpus(text: &str) -> anyhow::Result<GpuBinding> {
    let lowered = text.to_ascii_lowercase();
    let binding = match split(&lowered) {
        ("" | "none", _) => Some(GpuBinding::None),
        ("closest", _) => Some(GpuBinding::Closest),
        ("per_task", count) => count.parse().ok().map(GpuBinding::PerTask),
        ("single", count) => count.parse().ok().map(GpuBinding::Shared),
        ("map_gpu", list) => lists(list, number).map(GpuBinding::Listed),
        ("mask_gpu", list) => lists(list, mask).map(GpuBinding::Listed),
        _ => None,
    };
    let forms =
        format!("--gpu-bind={text} is none of none, closest, per_task:N, single:N, map_gpu:LIST and mask_gpu:LIST");
    let list = split(text).1;
    match list.chars().find(|&character| !character.is_ascii_hexdigit() && !"xX,*".contains(character)) {
        Some(stray) if binding.is_none() => {
            Err(FailureKind::Other(format!("Failed to validate {list}, offending character is {stray}"))
                .because(forms)
                .into())
        }
        _ => binding.context(forms),
    }
}

pub fn is_verbose(text: &str) -> bool {
    text.split(',').any(|word| word.eq_ignore_ascii_case("v") || word.eq_ignore_ascii_case("verbose"))
}

/// The kind and what follows its colon, without the words that only ask for a report.
fn split(text: &str) -> (&str, &str) {
    let is_remark = |word: &str| matches!(word, "q" | "quiet" | "v" | "verbose");
    let text = text.split_once(',').filter(|(first, _)| is_remark(first)).map_or(text, |(_, rest)| rest);
    let text = text.rsplit_once(',').filter(|(_, last)| is_remark(last)).map_or(text, |(rest, _)| rest);
    if is_remark(text) { ("", "") } else { text.split_once(':').unwrap_or((text, "")) }
}

fn lists(text: &str, entry: fn(&str) -> Option<Vec<u32>>) -> Option<Vec<Vec<u32>>> {
    let mut lists = Vec::new();
    for item in text.split(',') {
        let (item, times) =
            item.split_once('*').map_or(Some((item, 1)), |(item, times)| Some((item, times.parse().ok()?)))?;
        lists.extend(std::iter::repeat_n(entry(item)?, times).take(MOST_REPEATS.saturating_sub(lists.len())));
    }
    Some(lists)
}

fn number(text: &str) -> Option<Vec<u32>> {
    Some(vec![text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u32::from_str_radix(digits, 16)).ok()?])
}

/// In hexadecimal, of any length.
fn mask(text: &str) -> Option<Vec<u32>> {
    let digits = text.strip_prefix("0x").unwrap_or(text).chars().rev().map(|digit| digit.to_digit(16));
    let digits: Vec<u32> = digits.collect::<Option<_>>()?;
    let bits: Vec<u32> =
        (0..digits.len() as u32 * 4).filter(|bit| digits[*bit as usize / 4] >> (bit % 4) & 1 == 1).collect();
    (!bits.is_empty()).then_some(bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_spellings_are_read() {
        assert_eq!(of_cpus("q").unwrap(), CpuBinding::Automatic);
        assert_eq!(of_cpus("verbose,Cores").unwrap(), CpuBinding::Shares);
        assert_eq!(
            of_cpus("quiet,mask_cpu:0x13*2,4").unwrap(),
            CpuBinding::Listed(vec![vec![0, 1, 4], vec![0, 1, 4], vec![2]])
        );
        assert_eq!(of_gpus("map_gpu:1,0,verbose").unwrap(), GpuBinding::Listed(vec![vec![1], vec![0]]));
        assert_eq!(of_gpus("single:2").unwrap(), GpuBinding::Shared(2));
    }

    #[test]
    fn mistakes_are_refused() {
        assert!(["corse", "map_cpu:", "mask_cpu:0", "map_cpu:1*x"].iter().all(|text| of_cpus(text).is_err()));
        assert!(of_gpus("per_task").is_err());
    }
}
