//! How `sacct` writes sizes and CPU times.

use crate::commands::inspect::cells::measure;
use crate::commands::table::Cell;
use crate::model::Tres;
use crate::model::text::tres;

/// Each 1024 times the one before, from a kilobyte.
const LETTERS: [&str; 5] = ["K", "M", "G", "T", "P"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Units {
    /// The largest that leaves a whole or half number.
    Fitting,
    /// `--noconvert`.
    AsStored,
    /// `--units`, as a position in `LETTERS`.
    Chosen(usize),
}

impl Units {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let position =
            LETTERS.iter().position(|letter| text.get(..1).is_some_and(|it| it.eq_ignore_ascii_case(letter)));
        position.map(Self::Chosen).ok_or("use K, M, G, T or P")
    }

    pub fn bytes(self, size: u64) -> Cell<'static> {
        match self {
            Self::AsStored => size.into(),
            Self::Chosen(_) => measure(size, self.spell(size as f64 / 1024.0, 0)),
            Self::Fitting => measure(size, Self::Chosen(1).spell(size as f64 / 1024.0, 0)),
        }
    }

    pub fn kilobytes(self, size: u64) -> Cell<'static> {
        match self {
            Self::AsStored => size.saturating_mul(1024).into(),
            _ => measure(size, self.spell(size as f64, 0)),
        }
    }

    pub fn megabytes(self, size: u64) -> Cell<'static> {
        measure(size, self.spell(size as f64, 1))
    }

    pub fn tres(self, amounts: &Tres) -> String {
        let respell = |item: &str| match item.starts_with("mem=") {
            true => format!("mem={}", self.megabytes(amounts.memory_mb)),
            false => item.into(),
        };
        tres::format_sorted(amounts).split(',').map(respell).collect::<Vec<_>>().join(",")
    }

    fn spell(self, mut size: f64, mut unit: usize) -> String {
        match self {
            _ if size == 0.0 => return "0".into(),
            Self::AsStored => {}
            Self::Chosen(chosen) => (size, unit) = (size * 1024f64.powi(unit as i32 - chosen as i32), chosen),
            Self::Fitting => {
                while size >= 1024.0 && size % 512.0 == 0.0 && unit + 1 < LETTERS.len() {
                    (size, unit) = (size / 1024.0, unit + 1);
                }
            }
        }
        format!("{size:.decimals$}{}", LETTERS[unit], decimals = if size.fract() == 0.0 { 0 } else { 2 })
    }
}

/// Joules, in steps of a thousand.
pub fn energy(joules: u64) -> Cell<'static> {
    match (joules.max(1).ilog10() as usize / 3).min(LETTERS.len()) {
        0 => joules.into(),
        steps => measure(joules, format!("{:.2}{}", joules as f64 / 1000f64.powi(steps as i32), LETTERS[steps - 1])),
    }
}

/// `01:02.345` under an hour, and without the milliseconds from then on.
pub fn cpu_time(milliseconds: u64) -> Cell<'static> {
    match (milliseconds / 1000, milliseconds % 1000) {
        (seconds @ ..3600, rest @ 1..) => {
            measure(seconds, format!("{:02}:{:02}.{rest:03}", seconds / 60, seconds % 60))
        }
        (seconds, _) => Cell::Long(seconds as i64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_written_as_slurm_writes_them() {
        let cells = [
            Units::Fitting.megabytes(1536),
            Units::Fitting.kilobytes(1_048_580),
            Units::Fitting.bytes(10_500),
            Units::AsStored.megabytes(1536),
            Units::parse("g").unwrap().megabytes(800),
            Units::parse("K").unwrap().megabytes(800),
        ];
        assert_eq!(cells.map(|cell| cell.to_string()), ["1.50G", "1048580K", "0.01M", "1536M", "0.78G", "819200K"]);
    }

    #[test]
    fn cpu_times_show_milliseconds_under_an_hour() {
        let times = [0, 6, 62_345, 3_600_001].map(|milliseconds| cpu_time(milliseconds).to_string());
        assert_eq!(times, ["00:00:00", "00:00.006", "01:02.345", "01:00:00"]);
    }
}
