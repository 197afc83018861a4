//! The layout of `serde_json`'s pretty printer, with one copy for each line break where that has one for each level.

use std::io::{self, Write};

use serde_json::ser::Formatter;

/// A comma, a line break, and the blanks of 32 levels. No document of rota's is half as deep.
const BREAK: &[u8; 66] = b",\n                                                                ";

#[derive(Default)]
pub struct Indented {
    depth: usize,
    has_value: bool,
}

impl Indented {
    fn line<W: ?Sized + Write>(&self, writer: &mut W, with_comma: bool) -> io::Result<()> {
        writer.write_all(&BREAK[usize::from(!with_comma)..BREAK.len().min(2 + 2 * self.depth)])
    }

    fn open<W: ?Sized + Write>(&mut self, writer: &mut W, bracket: u8) -> io::Result<()> {
        (self.depth, self.has_value) = (self.depth + 1, false);
        writer.write_all(&[bracket])
    }

    fn close<W: ?Sized + Write>(&mut self, writer: &mut W, bracket: u8) -> io::Result<()> {
        self.depth -= 1;
        if std::mem::replace(&mut self.has_value, true) {
            self.line(writer, false)?;
        }
        writer.write_all(&[bracket])
    }
}

impl Formatter for Indented {
    fn begin_array<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b'[')
    }

    fn end_array<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b']')
    }

    fn begin_array_value<W: ?Sized + Write>(&mut self, writer: &mut W, is_first: bool) -> io::Result<()> {
        self.has_value = true;
        self.line(writer, !is_first)
    }

    fn begin_object<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b'{')
    }

    fn end_object<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b'}')
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, writer: &mut W, is_first: bool) -> io::Result<()> {
        self.begin_array_value(writer, is_first)
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(b": ")
    }
}

#[cfg(test)]
mod tests {
    use serde::Serialize;

    #[test]
    fn the_layout_is_serde_jsons() {
        let value = serde_json::json!({"a": [], "b": [{}, [1, [2]], {"c": {"d": null}, "e": {}}], "f": []});
        let mut text = Vec::new();
        value.serialize(&mut serde_json::Serializer::with_formatter(&mut text, super::Indented::default())).unwrap();
        assert_eq!(String::from_utf8(text).unwrap(), format!("{value:#}"));
    }
}
