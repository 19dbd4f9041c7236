//! From a script's values to events and JSON, and back.

use rhai::{Dynamic, Map};
use serde_json::{Number, Value};

use crate::event::{Event, MAX_HEADERS};

/// How deeply arrays and maps may nest. The JSON parser stops there too.
pub(super) const MAX_DEPTH: usize = 128;

pub(super) fn event_of(body: Dynamic, headers: Dynamic) -> Result<Event, String> {
    let mut event = Event::new(match body.as_immutable_string_ref() {
        Ok(text) => text.as_bytes().to_vec(),
        Err(_) => (body.as_blob_ref().map(|blob| blob.clone()))
            .map_err(|kind| format!("a body must be a string or a blob, not {kind}"))?,
    });
    let headers = headers.as_map_ref().map_err(|it| format!("headers must be a map, not {it}"))?;
    if headers.len() > MAX_HEADERS {
        return Err(format!("an event has {MAX_HEADERS} headers at most"));
    }
    for (name, value) in headers.iter().filter(|(_, value)| !value.is_unit()) {
        if !is_scalar(value) {
            let kind = value.type_name();
            return Err(format!("the header {name:?} must be a string or a number, not {kind}"));
        }
        event.headers.insert(name.to_string(), value.to_string());
    }
    Ok(event)
}

fn is_scalar(value: &Dynamic) -> bool {
    value.is_string() || value.is_char() || value.is_int() || value.is_float() || value.is_bool()
}

pub(super) fn from_json(value: Value) -> Dynamic {
    match value {
        Value::Null => Dynamic::UNIT,
        Value::Bool(it) => it.into(),
        Value::String(it) => it.into(),
        Value::Number(it) => {
            it.as_i64().map_or_else(|| it.as_f64().unwrap_or_default().into(), Dynamic::from_int)
        }
        Value::Array(all) => Dynamic::from_array(all.into_iter().map(from_json).collect()),
        Value::Object(all) => {
            Map::from_iter(all.into_iter().map(|(key, it)| (key.into(), from_json(it)))).into()
        }
    }
}

pub(super) fn to_json(value: &Dynamic, depth: usize) -> Result<Value, String> {
    Ok(if depth > MAX_DEPTH {
        return Err(format!("JSON nests {MAX_DEPTH} deep at most"));
    } else if value.is_unit() {
        Value::Null
    } else if let Ok(it) = value.as_bool() {
        it.into()
    } else if let Ok(it) = value.as_int() {
        it.into()
    } else if let Ok(it) = value.as_float() {
        Number::from_f64(it).ok_or_else(|| format!("JSON can't hold {it}"))?.into()
    } else if is_scalar(value) {
        value.to_string().into()
    } else if let Ok(all) = value.as_array_ref() {
        all.iter().map(|it| to_json(it, depth + 1)).collect::<Result<_, _>>()?
    } else if let Ok(all) = value.as_map_ref() {
        let entries = all.iter().map(|(key, it)| Ok((key.to_string(), to_json(it, depth + 1)?)));
        entries.collect::<Result<_, String>>()?
    } else {
        return Err(format!("JSON can't hold a value of type {}", value.type_name()));
    })
}
