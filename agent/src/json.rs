//! From an object that a person wrote to our types.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// It goes through text, so that it is read by the very code that reads the server's replies.
pub fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    serde_json::from_slice(value.to_string().as_bytes()).map_err(|error| {
        let text = error.to_string();
        text.rsplit_once(" at line ")
            .map_or(&*text, |(cause, _)| cause)
            .to_owned()
    })
}

/// The same, for a field that may be absent.
pub fn optional<T: DeserializeOwned + Default>(value: &Value) -> Result<T, String> {
    if value.is_null() {
        Ok(T::default())
    } else {
        typed(value)
    }
}

/// Nothing, unless it is a list.
pub fn each(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map_or(&[][..], Vec::as_slice).iter()
}

/// A template leaves an empty key where it has nothing to say.
pub fn without_nulls(mut value: Value) -> Value {
    let strip = |inner: &mut Value| *inner = without_nulls(inner.take());
    match &mut value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(strip);
        }
        Value::Array(items) => items.iter_mut().for_each(strip),
        _ => {}
    }
    value
}
