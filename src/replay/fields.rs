//! A request as named fields, from a line of JSON or a row of CSV.

use csv_core::{ReadFieldResult, ReaderBuilder};
use serde_json::Value;

use super::choice::{Request, plain_name};

/// The usual names, the surest first.
const TIMES: &str = "ts msec timestamp timeiso8601 timelocal datetime startutc time date";
const ADDRESSES: &str = "clientip remoteaddr remoteip clienthost clientaddr clientaddress \
                         remoteaddress remotehost sourceip srcip ipaddress cip ip client address";
const TARGETS: &str = "requesturi uri requestpath path url request";

#[derive(Default)]
pub struct Fields {
    names: Vec<String>,
    values: Vec<String>,
    /// Of a row that has its date and its time of day apart.
    joined_time: Option<String>,
}

impl Fields {
    fn position(&self, names: &str) -> Option<usize> {
        let filled = |name| {
            let is_it = |at: &usize| {
                self.names[*at] == name && self.values.get(*at).is_none_or(|it| !it.is_empty())
            };
            (0..self.names.len()).find(is_it)
        };
        names.split_ascii_whitespace().find_map(filled)
    }

    fn first_of(&self, names: &str) -> Option<&str> {
        self.values.get(self.position(names)?).map(String::as_str)
    }

    fn join_time(&mut self) {
        let both = self.first_of("date").zip(self.first_of("time"));
        let both = both
            .filter(|(date, time)| !date.contains(':') && time.find(':').is_some_and(|it| it < 3));
        self.joined_time = both.map(|(date, time)| format!("{date} {time}"));
    }

    /// Nested fields, as Caddy has them, go by their own names.
    pub fn of_json(line: &str) -> Option<Self> {
        let mut fields = Self::default();
        fields.add(
            String::new(),
            serde_json::from_str(line.trim_end_matches(',')).ok()?,
        );
        fields.join_time();
        Some(fields)
    }

    fn add(&mut self, name: String, value: Value) {
        let text = match value {
            Value::Object(inner) => {
                let inner = inner.into_iter().filter(|(name, _)| name != "resp_headers");
                return inner.for_each(|(name, value)| self.add(plain_name(&name), value));
            }
            Value::Array(items) => {
                return items
                    .into_iter()
                    .take(1)
                    .for_each(|it| self.add(name.clone(), it));
            }
            Value::String(text) => text,
            Value::Number(number) => number.to_string(),
            Value::Bool(_) | Value::Null => return,
        };
        self.names.push(name);
        self.values.push(text);
    }
}

pub struct Csv {
    reader: csv_core::Reader,
    header: String,
    row: Fields,
}

impl Csv {
    /// None unless the line names a column of times, among others.
    pub fn with_header(line: &str) -> Option<Self> {
        b",;\t|".iter().find_map(|delimiter| {
            let reader = ReaderBuilder::new().delimiter(*delimiter).build();
            let mut csv = Self {
                reader,
                header: line.into(),
                row: Fields::default(),
            };
            csv.split(line);
            csv.row.names = csv.row.values.drain(..).map(|it| plain_name(&it)).collect();
            (csv.row.names.len() > 1 && csv.row.position(TIMES).is_some()).then_some(csv)
        })
    }

    fn split(&mut self, line: &str) {
        let (mut rest, mut cell, mut length) = (line.as_bytes(), vec![0; line.len() + 1], 0);
        self.reader.reset();
        self.row.values.clear();
        loop {
            let (result, read, written) = self.reader.read_field(rest, &mut cell[length..]);
            (rest, length) = (&rest[read..], length + written);
            match result {
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::Field { .. } => {
                    let text = String::from_utf8_lossy(&cell[..std::mem::take(&mut length)]);
                    self.row.values.push(text.trim().into());
                }
                ReadFieldResult::OutputFull | ReadFieldResult::End => return,
            }
        }
    }

    /// None for a row that is empty, or is the header again.
    pub fn read(&mut self, line: &str) -> Option<&Fields> {
        self.split(line);
        self.row.join_time();
        (line != self.header && self.row.values.iter().any(|it| !it.is_empty()))
            .then_some(&self.row)
    }
}

impl Request for Fields {
    fn time(&self) -> Option<&str> {
        self.joined_time.as_deref().or_else(|| self.first_of(TIMES))
    }

    fn address(&self) -> Option<&str> {
        self.first_of(ADDRESSES)
    }

    fn target(&self) -> Option<&str> {
        self.first_of(TARGETS)
    }

    fn field(&self, name: &str) -> Option<&str> {
        match name {
            "user" => self.first_of("user remoteuser userid username"),
            _ => self
                .first_of(name)
                .or_else(|| self.first_of(&format!("http{name}"))),
        }
    }
}
