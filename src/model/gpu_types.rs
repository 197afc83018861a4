//! Whether the type on a node's line means the model that a driver reports, and which cards each type then gets.

/// Chips that are named by letters and a number. A type with any other letters and number is taken for a label.
const CHIPS: &[&str] = &[
    "k20", "k40", "k80", "m10", "m40", "m60", "p4", "p40", "p100", "v100", "t4", "a2", "a10", "a16", "a30", "a40",
    "a100", "a800", "l4", "l20", "l40", "h20", "h100", "h200", "h800", "b100", "b200", "b300", "mi25", "mi50", "mi60",
    "mi100", "mi210", "mi250", "mi300", "mi325", "mi350", "mi355",
];
const BRANDS: [&str; 9] = ["nvidia", "amd", "tesla", "quadro", "geforce", "instinct", "rtx", "gtx", "pro"];

/// The best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    /// Every word and number of the type is in the model.
    Words,
    Chip,
    Part,
    /// The type says nothing of the model, as with `big`.
    Label,
    OtherModel,
}

pub fn likeness(kind: &str, model: &str) -> Likeness {
    let (kind, model) = (kind.to_lowercase(), model.to_lowercase());
    let (wanted, found) = (runs(&kind), runs(&model));
    let (wanted_chips, found_chips) = (chips(&kind), chips(&model));
    let shares_chip = wanted_chips.iter().any(|chip| found_chips.contains(chip));
    let is_other_chip = !wanted_chips.is_empty() && !found_chips.is_empty() && !shares_chip;
    let fit = if wanted.is_empty() || found.is_empty() {
        Likeness::Label
    } else if is_other_chip || profile(&wanted).is_some_and(|wanted| Some(wanted) != profile(&found)) {
        Likeness::OtherModel
    } else if wanted.iter().all(|run| found.contains(run)) {
        Likeness::Words
    } else if shares_chip {
        Likeness::Chip
    } else if model.contains(&kind) {
        Likeness::Part
    } else {
        Likeness::Label
    };
    // Whoever asks for `a100` means a whole one. `1g` is enough to say otherwise, and a label promises nothing.
    let names_slices = wanted.windows(2).any(|two| two[0].len() == 1 && two[1] == b"g");
    if fit < Likeness::Label && profile(&found).is_some() && !names_slices { Likeness::OtherModel } else { fit }
}

/// For each type and count, the positions in `models` of the cards that it gets; fewer, if they run out.
///
/// The longest type chooses first, since `l40` fits whatever `l40s` does. Labels get what is left.
pub fn deal_cards(wanted: &[(&str, usize)], models: &[&str]) -> Vec<Vec<usize>> {
    let mut order: Vec<usize> = (0..wanted.len()).collect();
    order.sort_by_key(|&pool| std::cmp::Reverse(wanted[pool].0.len()));
    let (mut hands, mut free) = (vec![Vec::new(); wanted.len()], Vec::from_iter(0..models.len()));
    let turns = order.into_iter().map(|pool| (pool, Likeness::Part));
    for (pool, worst) in turns.chain((0..wanted.len()).map(|pool| (pool, Likeness::OtherModel))) {
        let (kind, count) = wanted[pool];
        free.sort_by_cached_key(|&card| match likeness(kind, models[card]) {
            // Of two that fit, the one with less beside the type: `l40`, and not `l40s`.
            fit @ Likeness::Words => (fit, runs(models[card]).len(), card),
            fit => (fit, 0, card),
        });
        let fitting = free.iter().take_while(|&&card| likeness(kind, models[card]) <= worst).count();
        let lacking = count - hands[pool].len();
        hands[pool].extend(free.drain(..fitting.min(lacking)));
        hands[pool].sort_unstable();
    }
    hands
}

/// `a100-80gb` is `a`, `100`, `80` and `gb`.
fn runs(text: &str) -> Vec<&[u8]> {
    let words = text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
    words.flat_map(|word| word.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())).collect()
}

/// The slices and gigabytes of a MIG profile such as `1g.5gb`.
fn profile<'a>(runs: &[&'a [u8]]) -> Option<(&'a [u8], &'a [u8])> {
    let is_profile = |four: &&[&[u8]]| four[0].len() == 1 && four[1] == b"g" && four[3] == b"gb";
    runs.windows(4).find(is_profile).map(|four| (four[0], four[2]))
}

fn chips(text: &str) -> Vec<String> {
    let of_word = |word: &str| {
        let word = BRANDS.iter().fold(word, |word, brand| word.strip_prefix(brand).unwrap_or(word));
        let (letters, rest) = word.split_at(word.find(|each: char| each.is_ascii_digit()).unwrap_or(word.len()));
        let digits = rest.split(|each: char| !each.is_ascii_digit()).next().unwrap_or_default();
        match (letters, digits.parse::<u32>()) {
            // GeForce and workstation cards, whose letter is often left out.
            (_, Ok(number @ 1000..10_000)) if letters.len() < 2 && is_card_number(number) => vec![digits.into()],
            ("gh", Ok(200)) => vec!["h100".into(), "h200".into()],
            ("gb", Ok(200 | 300)) => vec![format!("b{digits}")],
            _ => Vec::from_iter(Some(format!("{letters}{digits}")).filter(|chip| CHIPS.contains(&chip.as_str()))),
        }
    };
    text.split(|each: char| !each.is_ascii_alphanumeric()).flat_map(of_word).collect()
}

/// 1080, 4090, 4500 and 6000 are cards, and 2024 is a year.
fn is_card_number(number: u32) -> bool {
    number.is_multiple_of(500) || (number.is_multiple_of(10) && number % 100 >= 50)
}

#[cfg(test)]
mod tests {
    use super::Likeness::*;
    use super::*;

    #[test]
    fn a_type_is_its_model_a_label_or_another_model() {
        let cases = [
            ("a100", "nvidia_a100-sxm4-80gb", Words),
            ("A100_80GB", "nvidia_a100-sxm4-80gb", Words),
            ("rtx2080ti", "nvidia_geforce_rtx_2080_ti", Words),
            ("v100s", "tesla_v100-pcie-32gb", Chip),
            ("h100", "nvidia_gh200_480gb", Chip),
            ("rtx6000", "nvidia_rtx_a6000", Words),
            ("a100_1g.5gb", "nvidia_a100-sxm4-40gb_1g.5gb", Words),
            ("1g_5gb", "nvidia_a100-sxm4-40gb_1g.5gb", Words),
            ("titan", "nvidia_titan_rtx", Words),
            ("big", "tesla_t4", Label),
            ("gen4", "tesla_t4", Label),
            ("2024", "nvidia_geforce_rtx_4090", Label),
            ("a100", "graphics_device", Label),
            ("a100", "", Label),
            ("a100", "tesla_t4", OtherModel),
            ("a10", "nvidia_a100-pcie-40gb", OtherModel),
            ("l4", "nvidia_l40s", OtherModel),
            ("teslav100", "nvidia_a100-pcie-40gb", OtherModel),
            ("3090", "nvidia_geforce_rtx_4090", OtherModel),
            ("3g.20gb", "nvidia_a100-sxm4-40gb_1g.5gb", OtherModel),
            ("a100_1g.5gb", "nvidia_a100-sxm4-40gb", OtherModel),
            ("a100", "nvidia_a100-sxm4-40gb_1g.5gb", OtherModel),
            ("a100_80gb", "nvidia_a100-sxm4-40gb_1g.5gb", OtherModel),
            ("a100_1g", "nvidia_a100-sxm4-40gb_1g.5gb", Words),
            ("small", "nvidia_a100-sxm4-40gb_1g.5gb", Label),
        ];
        for (kind, model, expected) in cases {
            assert_eq!(likeness(kind, model), expected, "{kind} on {model}");
        }
    }

    #[test]
    fn each_type_gets_its_own_cards_in_any_order() {
        assert_eq!(deal_cards(&[("l4", 1), ("l40s", 1)], &["nvidia_l40s", "nvidia_l4"]), [[1], [0]]);
        assert_eq!(deal_cards(&[("l40", 1), ("l40s", 1)], &["nvidia_l40s", "nvidia_l40"]), [[1], [0]]);
        assert_eq!(deal_cards(&[("something-big", 1), ("t4", 1)], &["tesla_t4", "nvidia_a100"]), [[1], [0]]);
        assert_eq!(deal_cards(&[("a100", 1)], &["nvidia_a100_1g.5gb", "nvidia_a100"]), [[1]]);
        assert_eq!(deal_cards(&[("", 2), ("t4", 2)], &["tesla_t4", "x", "tesla_t4"]), [vec![1], vec![0, 2]]);
    }
}
