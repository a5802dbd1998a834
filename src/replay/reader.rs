//! Turns the bytes of logs into requests. Each line says for itself which format it is in.

use std::io;

use encoding_rs::{Decoder, UTF_8};
use memchr::memchr2_iter;

use super::access::AccessLine;
use super::choice::{Choice, Request, client_of};
use super::fields::{Csv, Fields};
use super::sorter::Sorter;
use super::times::Times;

const LONGEST_LINE: usize = 1 << 20;
/// A cell of CSV with more lines than this has lost its closing quote.
const MOST_LINES_A_ROW: usize = 20;
const EXAMPLES: usize = 5;
/// No more of a line is shown, since a query or a header may follow.
const SHOWN_CHARACTERS: usize = 60;

/// A line's number, what is wrong with it, and its start.
pub type Skipped = (u64, &'static str, String);

/// From a text and whether it may be a credential, what stands for it.
pub type Labeller = fn(&str, bool, &mut Vec<u8>);

struct File {
    decoder: Decoder,
    unfinished: String,
    lines: u64,
    after_return: bool,
    csv: Option<Csv>,
    /// The lines of a row whose quotes are still open.
    row: Vec<String>,
    has_requests: bool,
    skipped: u64,
    examples: Vec<Skipped>,
}

impl Default for File {
    fn default() -> Self {
        Self {
            decoder: UTF_8.new_decoder(),
            unfinished: String::new(),
            lines: 0,
            after_return: false,
            csv: None,
            row: Vec::new(),
            has_requests: false,
            skipped: 0,
            examples: Vec::new(),
        }
    }
}

pub struct Reader {
    choice: Choice,
    labeller: Labeller,
    label: Vec<u8>,
    times: Times,
    file: File,
    pub sorter: Sorter,
    pub requests: u64,
    pub skipped: u64,
    pub other_paths: u64,
    /// How many requests had the key that was asked for.
    pub keyed: u64,
    /// The first request's time and the last's.
    pub span: (u64, u64),
}

type Outcome = io::Result<Result<(), &'static str>>;

impl Reader {
    pub fn new(choice: Choice, time_format: Option<String>, labeller: Labeller) -> Self {
        let mut times = Times::default();
        times.format = time_format;
        Self {
            choice,
            labeller,
            label: Vec::new(),
            times,
            file: File::default(),
            sorter: Sorter::default(),
            requests: 0,
            skipped: 0,
            other_paths: 0,
            keyed: 0,
            span: (u64::MAX, 0),
        }
    }

    pub fn feed(&mut self, bytes: &[u8], is_last: bool) -> io::Result<()> {
        let mut text = std::mem::take(&mut self.file.unfinished);
        let (known, mut start) = (text.len(), 0);
        text.reserve(3 * bytes.len() + 16);
        _ = self
            .file
            .decoder
            .decode_to_string(bytes, &mut text, is_last);
        text.extend(is_last.then_some('\n'));
        for end in memchr2_iter(b'\n', b'\r', &text.as_bytes()[known..]).map(|at| known + at) {
            let is_return = text.as_bytes()[end] == b'\r';
            if !(std::mem::replace(&mut self.file.after_return, is_return) && start == end) {
                self.file.lines += 1;
                self.take(text[start..end].trim_matches([' ', '\u{feff}', '\0', '\x1a']))?;
            }
            start = end + 1;
        }
        text.drain(..start);
        text.truncate(text.floor_char_boundary(LONGEST_LINE));
        self.file.unfinished = text;
        Ok(())
    }

    /// Returns some of its lines that could not be read.
    pub fn end_file(&mut self) -> io::Result<Vec<Skipped>> {
        self.feed(&[], true)?;
        self.give_up_on_row()?;
        let file = std::mem::take(&mut self.file);
        self.skipped += file.skipped;
        Ok(file.examples)
    }

    fn take(&mut self, line: &str) -> io::Result<()> {
        if self.file.csv.is_none() {
            return self.take_whole(line);
        }
        let is_odd = line.matches('"').count() % 2 == 1;
        if self.file.row.is_empty() && !is_odd {
            return self.take_whole(line);
        }
        self.file.row.push(line.into());
        if is_odd && self.file.row.len() > 1 {
            let row = std::mem::take(&mut self.file.row).join("\n");
            self.take_whole(&row)?;
        } else if self.file.row.len() > MOST_LINES_A_ROW {
            self.give_up_on_row()?;
        }
        Ok(())
    }

    fn give_up_on_row(&mut self) -> io::Result<()> {
        (std::mem::take(&mut self.file.row).iter()).try_for_each(|line| self.take_whole(line))
    }

    fn take_whole(&mut self, line: &str) -> io::Result<()> {
        if !line.trim().is_empty()
            && let Err(why) = self.read(line)?
        {
            self.file.skipped += 1;
            if self.file.examples.len() < EXAMPLES {
                let start = line
                    .chars()
                    .take_while(|it| *it != '?')
                    .take(SHOWN_CHARACTERS);
                self.file
                    .examples
                    .push((self.file.lines, why, start.collect()));
            }
        }
        Ok(())
    }

    fn read(&mut self, line: &str) -> Outcome {
        if let Some(mut csv) = self.file.csv.take() {
            let outcome = csv.read(line).map_or(Ok(Ok(())), |row| self.count(row));
            self.file.csv = Some(csv);
            outcome
        } else if line.starts_with('{') {
            Fields::of_json(line).map_or(Ok(Err("it is not JSON")), |it| self.count(&it))
        } else if let Some(request) = AccessLine::read(line) {
            self.count(&request)
        } else if let Some(csv) = Csv::with_header(line).filter(|_| !self.file.has_requests) {
            // What stands above a header is a title, and no request that was lost.
            (self.file.csv, self.file.skipped) = (Some(csv), 0);
            self.file.examples.clear();
            Ok(Ok(()))
        } else {
            Ok(Err(
                "it is not a log line, or a header that names a column of times",
            ))
        }
    }

    fn count(&mut self, request: &impl Request) -> Outcome {
        let time = request.time().ok_or("it has no time");
        let time = match time.and_then(|text| self.times.read(text)) {
            Ok(time) => time,
            Err(why) => return Ok(Err(why)),
        };
        let asked = self.choice.key_of(request);
        let is_keyed = asked.is_some();
        let Some((key, is_secret)) = asked.or_else(|| Some((client_of(request)?, false))) else {
            return Ok(Err(
                "it has no client address, so name its column with --key",
            ));
        };
        self.file.has_requests = true;
        if !self.choice.covers(request) {
            self.other_paths += 1;
            return Ok(Ok(()));
        }
        (self.requests, self.keyed) = (self.requests + 1, self.keyed + u64::from(is_keyed));
        self.span = (self.span.0.min(time), self.span.1.max(time));
        (self.labeller)(&key, is_secret, &mut self.label);
        self.sorter.push(time, &self.label).map(Ok)
    }
}
