//! Percentages and sizes as Slurm's `seff` writes them.

/// Of nothing, nothing is used.
pub fn percent(ratio: f64) -> String {
    format!("{:.2}%", if ratio.is_finite() { 100.0 * ratio } else { 0.0 })
}

pub fn size(megabytes: f64) -> String {
    const UNITS: [&str; 5] = ["KB", "MB", "GB", "TB", "PB"];
    let step = if megabytes > 0.0 { (megabytes.log2() / 10.0 + 1.0).clamp(0.0, 4.0) as usize } else { 1 };
    format!("{:.2} {}", megabytes / 1024f64.powi(step as i32 - 1), UNITS[step])
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_take_the_largest_unit_that_leaves_one() {
        let sizes = [0.0, 0.5, 1.0, 1023.0, 1024.0, 2_150_400.0].map(super::size);
        assert_eq!(sizes, ["0.00 MB", "512.00 KB", "1.00 MB", "1023.00 MB", "1.00 GB", "2.05 TB"]);
    }
}
