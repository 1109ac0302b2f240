//! The part of <tilewright/tilewright.h> that the example calls. It passes no options.
use std::ffi::{c_char, c_int, c_void};

#[repr(C)]
pub struct Tensor {
    pub data: *mut c_void,
    pub dtype: *const c_char,
    pub rows: i64,
    pub cols: i64,
    pub device: *const c_char,
    pub row_stride: i64,
    pub col_stride: i64,
    pub format: *const c_char,
    pub scales: *const Tensor,
    pub global_scale: *const Tensor,
    pub zero_points: *const Tensor,
}

#[repr(C)]
pub struct Packed {
    opaque: [u8; 0],
}

#[repr(C)]
pub struct Launch {
    pub stream: Stream,
    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
    pub query: *mut usize,
    pub threads: c_int,
}

pub type Status = c_int;
type Stream = *mut c_void;
type Options = *const c_void;
type Name = *const c_char;

extern "C" {
    pub fn tw_last_error() -> Name;
    pub fn tw_default_device() -> Name;
    pub fn tw_empty(
        dtype: Name,
        rows: i64,
        cols: i64,
        device: Name,
        out: *mut *mut Tensor,
    ) -> Status;
    pub fn tw_convert(
        from: *const Tensor,
        dtype: Name,
        device: Name,
        stream: Stream,
        out: *mut *mut Tensor,
    ) -> Status;
    pub fn tw_quantize(
        w: *const Tensor,
        format: Name,
        options: Options,
        stream: Stream,
        out: *mut *mut Tensor,
    ) -> Status;
    pub fn tw_dequantize(q: *const Tensor, stream: Stream, out: *mut *mut Tensor) -> Status;
    pub fn tw_free(tensor: *mut Tensor);
    pub fn tw_pack(
        q: *const Tensor,
        experts: c_int,
        options: Options,
        stream: Stream,
        out: *mut *mut Packed,
    ) -> Status;
    pub fn tw_free_packed(packed: *mut Packed);
    pub fn tw_linear(
        x: *const Tensor,
        w: *const Packed,
        y: *const Tensor,
        options: Options,
        launch: *const Launch,
    ) -> Status;
}
