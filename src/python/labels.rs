//! What may be kept of a key, which could be a credential, for an operator to read.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};
use sha2::{Digest, Sha256};

use super::headers::item_of;
use super::key::{Encoded, FINGERPRINT, NONE, TEXT, TUPLE, items_of};
use crate::store::LONGEST_LABEL;
use crate::web::address::parse_network;

const LONGEST_READABLE: usize = 16;
const TAIL_CHARACTERS: usize = 4;

/// Python's `hashlib` takes longer to import than all of this package.
#[pyfunction]
#[pyo3(signature = (data, /))]
pub fn sha256<'py>(py: Python<'py>, data: &[u8]) -> Bound<'py, PyBytes> {
    PyBytes::new(py, &Sha256::digest(data))
}

/// A number that stands for a text in a setting. Never 0.
#[pyfunction]
#[pyo3(signature = (text, /))]
pub fn mark_of(text: &[u8]) -> u64 {
    (Sha256::digest(text).first_chunk()).map_or(1, |start| u64::from_le_bytes(*start) | 1)
}

fn is_address(text: &[u8]) -> bool {
    const LONGEST_NETWORK: usize = 50;
    text.len() < LONGEST_NETWORK && str::from_utf8(text).ok().and_then(parse_network).is_some()
}

fn hashed(key: &[u8]) -> Encoded {
    let mut text = [FINGERPRINT; 21];
    _ = URL_SAFE.encode_slice(&Sha256::digest(key)[..15], &mut text[1..]);
    Encoded::from(&text)
}

pub fn fingerprint_of(key: &[u8]) -> Encoded {
    match key {
        [NONE] | [FINGERPRINT, ..] => key.into(),
        [TEXT, text @ ..] if is_address(text) => key.into(),
        _ => hashed(key),
    }
}

/// What stands for an encoded key in the name of a remote store's key: an address or a network as
/// it is, and any other as a hash.
#[pyfunction]
#[pyo3(signature = (key, /))]
pub fn fingerprint<'py>(py: Python<'py>, key: &[u8]) -> Bound<'py, PyBytes> {
    PyBytes::new(py, &fingerprint_of(key))
}

/// The texts in a key that are not addresses.
fn words_of<'a>(key: &'a [u8], words: &mut Vec<&'a [u8]>) {
    match key {
        // What a web limit counts a request under that lacks its header.
        [TUPLE, 3, 0, 0, 0, TEXT, b'i', b'p', rest @ ..] => {
            items_of(rest).for_each(|it| words_of(it, words))
        }
        [TUPLE, items @ ..] => items_of(items).for_each(|item| words_of(item, words)),
        [TEXT, text @ ..] if !is_address(text) => words.push(text),
        _ => {}
    }
}

/// The encoded key if it is readable. Otherwise its hash, and the end of a long one.
///
/// `origin` is True for a key from a header or query, or a request that it may have come from.
pub fn label_of(key: &[u8], origin: Option<&Bound<'_, PyAny>>) -> Encoded {
    label_given(key, |word| {
        origin.is_some_and(|it| was_sent(word, it).unwrap_or(true))
    })
}

pub fn label_given(key: &[u8], is_secret: impl Fn(&[u8]) -> bool) -> Encoded {
    let mut words = Vec::new();
    words_of(key, &mut words);
    let is_long = words.iter().map(|it| it.len()).sum::<usize>() > LONGEST_READABLE;
    if !is_long && key.len() <= LONGEST_LABEL && !words.iter().any(|it| is_secret(it)) {
        return key.into();
    }
    let mut label = hashed(key);
    if let Some(last) = words.last().filter(|it| it.len() > LONGEST_READABLE) {
        let end = String::from_utf8_lossy(&last[last.len() - LONGEST_READABLE..]);
        let start = end.char_indices().rev().nth(TAIL_CHARACTERS - 1);
        label.extend_from_slice_copy(end[start.map_or(0, |it| it.0)..].as_bytes());
    }
    label
}

#[pyfunction]
#[pyo3(signature = (key, is_secret, /))]
pub fn label<'py>(py: Python<'py>, key: &[u8], is_secret: bool) -> Bound<'py, PyBytes> {
    PyBytes::new(py, &label_given(key, |_| is_secret))
}

fn tokens(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    (text.split(|it| it.is_ascii() && !it.is_ascii_alphanumeric())).filter(|it| !it.is_empty())
}

/// Whether a piece of `word` is in a header or the query of a scope or an environ.
fn was_sent(word: &[u8], origin: &Bound<'_, PyAny>) -> PyResult<bool> {
    /// A shorter piece counts only as a whole token, since it could be anywhere by chance.
    const DISTINCTIVE: usize = 5;
    let (py, request) = (origin.py(), origin.cast::<PyDict>()?);
    let has_piece = |sent: &[u8]| {
        tokens(word).any(|piece| match piece.len() {
            ..DISTINCTIVE => tokens(sent).any(|it| it.eq_ignore_ascii_case(piece)),
            length => sent
                .windows(length)
                .any(|it| it.eq_ignore_ascii_case(piece)),
        })
    };
    if let Some(headers) = request.get_item(intern!(py, "headers"))? {
        let mut sent = Vec::from_iter(request.get_item(intern!(py, "query_string"))?);
        for pair in headers.cast::<PyList>()? {
            sent.push(item_of(&pair, 1)?);
        }
        return Ok((sent.iter()).any(|it| {
            it.cast::<PyBytes>()
                .map_or(true, |it| has_piece(it.as_bytes()))
        }));
    }
    let text =
        |it: &Bound<'_, PyAny>| Some(it.cast::<PyString>().ok()?.to_string_lossy().into_owned());
    Ok(request.iter().any(|(name, value)| {
        text(&name).is_some_and(|name| name.starts_with("HTTP_") || name == "QUERY_STRING")
            && text(&value).is_some_and(|value| has_piece(value.as_bytes()))
    }))
}
