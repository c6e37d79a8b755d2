//! Tests on a tiny checkpoint of random weights.

use std::fs;

use hlojit::{ArrayLiteral, BackendKind, CompileOptions, ElementType, ScopedShapedBuffer};
use serde_json::json;

use crate::checkpoint::{CONFIG_FILE, Checkpoint, WEIGHTS_FILE};
use crate::decoder::Decoder;
use crate::likeliest;

const WIDTH: usize = 48;
const VOCABULARY: usize = 101;
const POSITIONS: usize = 20;

/// Like the published file, this one has its data at an odd offset.
fn with_checkpoint(layers: usize, test: impl FnOnce(&Checkpoint)) {
    let mut tensors = vec![
        ("wte.weight".to_owned(), vec![VOCABULARY, WIDTH]),
        ("wpe.weight".to_owned(), vec![POSITIONS, WIDTH]),
    ];
    let mut add = |name: &str, dims: &[usize]| {
        tensors.push((format!("{name}.weight"), dims.to_vec()));
        tensors.push((format!("{name}.bias"), dims[dims.len() - 1..].to_vec()));
    };
    add("ln_f", &[WIDTH]);
    for layer in 0..2 {
        add(&format!("h.{layer}.ln_1"), &[WIDTH]);
        add(&format!("h.{layer}.ln_2"), &[WIDTH]);
        add(&format!("h.{layer}.attn.c_attn"), &[WIDTH, 3 * WIDTH]);
        add(&format!("h.{layer}.attn.c_proj"), &[WIDTH, WIDTH]);
        add(&format!("h.{layer}.mlp.c_fc"), &[WIDTH, 4 * WIDTH]);
        add(&format!("h.{layer}.mlp.c_proj"), &[4 * WIDTH, WIDTH]);
    }
    let (mut index, mut data) = (json!({}), Vec::new());
    for ((name, dims), seed) in tensors.into_iter().zip(0..) {
        let start = data.len();
        data.extend(ArrayLiteral::random(ElementType::F32, &dims, seed).unwrap().bytes());
        index[name] = json!({"dtype": "F32", "shape": dims, "data_offsets": [start, data.len()]});
    }
    let mut header = index.to_string().into_bytes();
    header.resize(header.len() | 3, b' ');
    let config = json!({
        "model_type": "gpt2", "activation_function": "gelu_new", "n_layer": layers, "n_head": 3,
        "n_embd": WIDTH, "vocab_size": VOCABULARY, "n_positions": POSITIONS, "eos_token_id": 100,
    });

    let folder = tempfile::tempdir().unwrap();
    let file = [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat();
    fs::write(folder.path().join(WEIGHTS_FILE), file).unwrap();
    fs::write(folder.path().join(CONFIG_FILE), config.to_string()).unwrap();
    // SAFETY: nothing else knows the folder.
    test(&unsafe { Checkpoint::map(folder.path()) }.unwrap());
}

#[test]
fn cached_decoding_agrees_with_the_interpreter_on_the_whole_text() {
    with_checkpoint(2, |checkpoint| {
        let mut decoder = Decoder::new(checkpoint, POSITIONS, CompileOptions::new()).unwrap();
        let address = |buffer: &ScopedShapedBuffer| buffer.array(&[]).unwrap().bytes().as_ptr();
        let addresses: Vec<_> = decoder.cache.iter().map(address).collect();
        // The second text starts on what the first left in the cache.
        for mut text in [vec![5, 100, 17, 0, 42, 9, 63], vec![31]] {
            decoder.rewind();
            let mut fed = 0;
            for _ in 0..4 {
                let logits = decoder.feed(&text[fed..]).unwrap();
                let options = CompileOptions::new().with_backend(BackendKind::Interpreter);
                let mut fresh = Decoder::new(checkpoint, text.len(), options).unwrap();
                let expected = fresh.feed(&text).unwrap();
                let [got, expected] = [&logits, &expected].map(|l| l.as_slice::<f32>(&[]).unwrap());
                assert!(got.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-3), "{text:?}");
                fed = text.len();
                text.push(likeliest(got));
            }
        }
        assert_eq!(decoder.cache.iter().map(address).collect::<Vec<_>>(), addresses);
    });
}

#[test]
fn a_text_that_is_too_long_and_a_missing_layer_are_refused() {
    with_checkpoint(3, |checkpoint| {
        let new = |capacity| Decoder::new(checkpoint, capacity, CompileOptions::new());
        assert!(new(POSITIONS + 1).is_err_and(|error| error.to_string().contains("21 positions")));
        let error = new(1).unwrap().feed(&[0]).unwrap_err();
        assert!(error.to_string().contains("`h.2.ln_1.weight`"), "{error}");
    });
}
