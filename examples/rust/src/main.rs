//! The main job: quantize a layer, multiply by it on the GPU if there is one, and check the result.
mod sys;
mod tensor;

use tensor::{default_device, Result, Tensor};

const M: usize = 16;
const N: usize = 1024;
const K: usize = 1024;

/// Values from -1 to 1, of which most are small.
fn random_matrix(rows: usize) -> Result<Tensor> {
    let mut state = rows as u32;
    let next = |_| {
        state = state.wrapping_mul(1664525).wrapping_add(1013904223);
        (state as i32 as f32 / i32::MAX as f32).powi(3)
    };
    Tensor::upload(&(0..rows * K).map(next).collect::<Vec<_>>(), K)
}

/// The norm of y's difference from the float64 product, over that product's norm.
fn relative_error(x: &[f32], w: &[f32], y: &[f32]) -> f64 {
    let (mut difference, mut norm) = (0.0, 0.0);
    for (token, results) in x.chunks(K).zip(y.chunks(N)) {
        for (row, &result) in w.chunks(K).zip(results) {
            let terms = token.iter().zip(row).map(|(&a, &b)| a as f64 * b as f64);
            let exact: f64 = terms.sum();
            difference += (result as f64 - exact).powi(2);
            norm += exact * exact;
        }
    }
    (difference / norm).sqrt()
}

fn main() -> Result<()> {
    let (x, w) = (random_matrix(M)?, random_matrix(N)?);
    for format in [c"nvfp4", c"mxfp4"] {
        let q = w.quantize(format)?;
        let y = q.pack()?.linear(&x)?;
        let error = relative_error(&x.download()?, &q.dequantize()?.download()?, &y.download()?);
        println!(
            "{format:?} on {:?}: error {error:.1e} against float64",
            default_device()
        );
        assert!(error <= 1.0 / 256.0, "that is beyond bfloat16's rounding");
    }
    println!("within output rounding");
    Ok(())
}
