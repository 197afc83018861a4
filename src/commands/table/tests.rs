use proptest::prelude::*;
use serde_json::json;

use super::json::Shape;
use super::*;

struct Row<'a>(u32, &'a str, Option<i64>);

impl<'a> Row<'a> {
    const FIELDS: &'a [Field<Self>] = &[
        Field::<Self>::new("JobID", |row| row.0.into()).letter('i').width(-6).json("id", Shape::Number),
        Field::<Self>::new("JobName", |row| row.1.into()).letter('j').header("NAME").json("a.name", Shape::Text),
        Field::<Self>::new("Limit", |row| row.2.map_or(Cell::Unbounded("UNLIMITED"), Cell::Short))
            .letter('l')
            .spills()
            .json("a.limit", Shape::Minutes),
        Field::fixed("Network", "(null)"),
    ];
}

const ROW: Row = Row(1234, "héllo world", Some(300));

fn laid_out(layout: Layout<Row<'static>>, row: &Row<'static>) -> String {
    let mut text = layout.header();
    layout.write_line(&mut text, &mut String::new(), |field| field.value(row));
    text
}

fn reported(format: &str, style: Style) -> String {
    let report = Report::new(Row::FIELDS, format, style).unwrap();
    let mut text = report.header();
    report.write_row(&mut text, &mut String::new(), &ROW);
    text
}

#[test]
fn letters_pad_cut_and_keep_what_they_do_not_know() {
    let layout = Layout::from_letters(Row::FIELDS, "[%6i][%.6i][%2j]%l %? %");
    assert_eq!(laid_out(layout, &ROW), "[JobID ][ JobID][NA]Limit %? \n[1234  ][  1234][h ]5:00 %? \n");
}

#[test]
fn a_field_that_spills_is_cut_only_on_the_left() {
    assert_eq!(laid_out(Layout::from_letters(Row::FIELDS, "%.2l %2l"), &ROW), "Li Li\n5:00 5:\n");
}

#[test]
fn names_take_a_width_a_suffix_or_both() {
    let layout = Layout::from_names(Row::FIELDS, "jobid,JOBNAME:|,,limit:.6x,bogus,network:,");
    let expected = "JobID               NAME| LimitxNetwork\n1234                héllo world|  5:00x(null)\n";
    assert_eq!(laid_out(layout, &ROW), expected);
}

#[test]
fn a_value_forges_no_line_and_steers_no_terminal() {
    let layout = Layout::from_letters(Row::FIELDS, "%j\u{1f}");
    assert_eq!(laid_out(layout, &Row(1, "a\nb\u{1b}[2J", None)), "NAME\u{1f}\na?b?[2J\u{1f}\n");
}

#[test]
fn a_report_marks_clipped_text_and_never_clips_a_number() {
    assert_eq!(reported("jobid%2,jobn%-5,lim", Style::default()), {
        "Jo NAME       Limit \n-- ----- ---------- \n1234 hél+       5:00 \n"
    });
}

#[test]
fn parsable_output_is_never_clipped() {
    let style = |trailing| Style { no_header: false, delimiter: Some("|".into()), trailing };
    assert_eq!(reported("jobid%2,jobname%3", style(false)), "JobID|NAME\n1234|héllo world\n");
    assert_eq!(reported("jobid%2,jobname%3", style(true)), "JobID|NAME|\n1234|héllo world|\n");
}

#[test]
fn an_unknown_field_of_a_report_is_refused_with_the_nearest() {
    let failure = Report::new(Row::FIELDS, "jobnmae", Style::default()).err().unwrap();
    assert_eq!(failure.to_string(), "Invalid field requested: \"jobnmae\"");
    assert_eq!(failure.detail, "did you mean `JobName`?");
}

#[test]
fn rows_sort_by_value_and_ties_keep_their_order() {
    let rows = [Row(10, "b", None), Row(9, "a", Some(3600)), Row(11, "b", Some(300))];
    let ids = |by| Order::parse(Row::FIELDS, by).unwrap().sorted(&rows).iter().map(|row| row.0).collect::<Vec<_>>();
    assert_eq!(ids("i"), [9, 10, 11]);
    assert_eq!(ids("l"), [11, 9, 10]);
    assert_eq!(ids("-j"), [10, 11, 9]);
    assert_eq!(ids("+j-i"), [9, 11, 10]);
    assert_eq!(ids("jobname,-JobID"), [9, 11, 10]);
    assert!(Order::parse(Row::FIELDS, "?").is_err());
}

#[test]
fn json_nests_by_path() {
    let limit = json!({"set": true, "infinite": false, "number": 5});
    assert_eq!(json::object(Row::FIELDS, &ROW), json!({"id": 1234, "a": {"name": "héllo world", "limit": limit}}));
}

proptest! {
    #![proptest_config(crate::model::seeded(256))]

    #[test]
    fn any_format_gives_a_line_for_the_header_and_one_for_the_row(format in "(%|\\.|-|:|,|[0-9]{1,22}|i|j|é|jobname){0,12}") {
        prop_assert_eq!(laid_out(Layout::from_letters(Row::FIELDS, &format), &ROW).lines().count(), 2);
        prop_assert_eq!(laid_out(Layout::from_names(Row::FIELDS, &format), &ROW).lines().count(), 2);
        if Report::new(Row::FIELDS, &format, Style::default()).is_ok() {
            prop_assert_eq!(reported(&format, Style::default()).lines().count(), 3);
        }
    }
}

#[test]
fn a_hint_is_for_a_slip_of_the_hand_and_not_for_another_word() {
    let known = ["WEEKLY", "ReqCPUS", "partition", "mem", "ntasks-per-node"];
    let typed = ["weekday", "resvcpu", "partion", "memory", "tasks-per-node", "wekely"];
    let hints = typed.map(|word| crate::commands::cli::nearest(word, known).unwrap_or("none"));
    assert_eq!(hints, ["none", "none", "partition", "mem", "ntasks-per-node", "WEEKLY"]);
}
