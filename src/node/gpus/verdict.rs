//! How a node's cards compare with its line in the configuration.

use std::path::Path;

use super::roll::{Roll, is_bare, positions, prefers_amd};
use crate::model::{GPU, GpuFault, GresSpec, Likeness, NodeSpec, likeness};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// For `AutoDetect`.
    pub detected: Vec<GresSpec>,
    /// These drain the node.
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
    pub faults: Vec<GpuFault>,
}

pub fn judge(node: &NodeSpec, roll: &Roll) -> Verdict {
    let detected = if node.detect_gpus { roll.offer(prefers_amd(node)) } else { Vec::new() };
    let mut verdict = Verdict { detected, problems: missing_files(node), ..Verdict::default() };
    for (gpu, ((kind, device), unit)) in (0..).zip(positions(node).zip(roll.locate(node))) {
        let Some(unit) = unit else {
            if device.is_none() && node.detect_gpus {
                verdict.problems.push(format!("gpu {gpu} is not among those that the driver reports"));
            } else if device.is_none() && !roll.is_empty() {
                verdict.warnings.push("Gres counts more GPUs than the driver reports".into());
            }
            if is_bare(device) && !node.detect_gpus && roll.has_number(gpu as usize) {
                let cause = "is not among those that the driver reports".into();
                verdict.faults.push(GpuFault { gpu, cause, is_damage: false });
            }
            continue;
        };
        let model = unit.model();
        match likeness(kind, &model) {
            Likeness::OtherModel => verdict.problems.push(format!("Gres says gpu:{kind}, and gpu {gpu} is a {model}")),
            Likeness::Label if !kind.is_empty() && !model.is_empty() => {
                verdict
                    .warnings
                    .push(format!("the GPU type {kind} names no model, and is taken as a label for {model}"));
            }
            _ => {}
        }
        let is_divided = unit.entry.is_some_and(|entry| entry.card.instances.is_some());
        let cause = match (unit.damage(), is_divided, device.and_then(|device| device.instance.as_ref())) {
            (Some(damage), ..) => Some((damage.into(), true)),
            _ if unit.is_instance() => None,
            (None, _, Some(_)) => Some(("is a MIG instance that no longer exists".into(), false)),
            (None, true, None) => Some(("is divided by MIG, and gres.conf offers it whole".into(), false)),
            (None, false, None) => None,
        };
        let cause = cause.or_else(|| {
            let other = roll.held_elsewhere(gpu as usize, unit)?;
            Some((format!("is held by a job that got it as GPU {other}").into(), false))
        });
        verdict.faults.extend(cause.map(|(cause, is_damage)| GpuFault { gpu, cause, is_damage }));
    }
    verdict.warnings.dedup();
    verdict
}

fn missing_files(node: &NodeSpec) -> Vec<String> {
    let gpus = (0..).zip(positions(node)).filter_map(|(position, (_, device))| Some((GPU, position, device?)));
    let others = node.gres.iter().filter(|gres| gres.name != GPU);
    let others = others.flat_map(|gres| (0..).zip(&gres.devices).map(|(at, device)| (gres.name.as_str(), at, device)));
    let problem = |(name, position, device): (&str, u32, &crate::model::Device)| {
        let missing = device.files.iter().find(|file| !Path::new(file.as_str()).exists())?;
        Some(format!("{name} {position} is missing: there is no {missing}"))
    };
    gpus.chain(others).filter_map(problem).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::gpus::roll::tests::{card, divided, roll};

    fn judged(gres: &str, gres_conf: &str, roll: &Roll) -> Verdict {
        let loaded = crate::config::from_text(&format!("GresTypes=gpu\nNodeName=g Gres={gres}"), gres_conf).unwrap();
        judge(&loaded.config.nodes[0], roll)
    }

    #[test]
    fn another_model_is_a_problem_and_a_label_a_warning() {
        let roll = roll([card("Tesla T4", 0), card("Tesla T4", 1)]);
        assert_eq!(
            judged("gpu:a100:2", "AutoDetect=nvml", &roll).problems[0],
            "Gres says gpu:a100, and gpu 0 is a tesla_t4"
        );
        let labelled = judged("gpu:big:2", "AutoDetect=nvml", &roll);
        assert_eq!((labelled.problems.len(), labelled.warnings.len()), (0, 1));
        assert_eq!(judged("gpu:t4:2", "", &roll), Verdict::default());
    }

    #[test]
    fn a_card_that_the_driver_lacks_is_named() {
        let problems = judged("gpu:2", "AutoDetect=nvml", &roll([card("Tesla T4", 0)])).problems;
        assert_eq!(problems, ["gpu 1 is not among those that the driver reports"]);
    }

    #[test]
    fn a_position_without_a_card_is_withheld_if_its_number_means_another() {
        assert_eq!(judged("gpu:2", "", &roll([divided(0, 0), card("A100", 1)])).faults[0].gpu, 1);
        assert_eq!(judged("gpu:2", "", &roll([card("A100", 0)])).faults, []);
    }

    #[test]
    fn a_card_that_files_move_is_withheld_while_its_job_runs() {
        let mut roll = roll([card("", 0), card("", 1)]);
        let mut faults = |gres_conf: &str, held: &[crate::model::Name]| {
            let loaded = crate::config::from_text("GresTypes=gpu\nNodeName=g Gres=gpu:2", gres_conf).unwrap();
            roll.seat(&loaded.config.nodes[0], held);
            Vec::from_iter(judge(&loaded.config.nodes[0], &roll).faults.iter().map(GpuFault::to_string))
        };
        let (swapped, held) = ("Name=gpu File=/dev/nvidia1\nName=gpu File=/dev/nvidia0", [card("", 0).file]);
        assert!(faults("", &[]).is_empty());
        for _ in 0..2 {
            assert_eq!(faults(swapped, &held), ["GPU 1 is held by a job that got it as GPU 0"]);
        }
        assert!(faults(swapped, &[]).is_empty());
    }
}
