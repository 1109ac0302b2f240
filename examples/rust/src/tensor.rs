//! Safe owners of the library's tensors and packed weights, on the default stream.
use crate::sys;
use std::ffi::CStr;
use std::ptr::{null, null_mut};

pub type Result<T> = std::result::Result<T, String>;

fn check(status: sys::Status) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(unsafe { CStr::from_ptr(sys::tw_last_error()) }
            .to_string_lossy()
            .into()),
    }
}

fn created<T>(call: impl FnOnce(*mut *mut T) -> sys::Status) -> Result<*mut T> {
    let mut out = null_mut();
    check(call(&mut out)).map(|()| out)
}

pub fn default_device() -> &'static CStr {
    unsafe { CStr::from_ptr(sys::tw_default_device()) }
}

pub struct Tensor(*mut sys::Tensor);

impl Tensor {
    fn empty(dtype: &CStr, rows: i64, cols: i64) -> Result<Self> {
        let (dtype, device) = (dtype.as_ptr(), default_device().as_ptr());
        created(|out| unsafe { sys::tw_empty(dtype, rows, cols, device, out) }).map(Self)
    }

    fn converted(from: &sys::Tensor, dtype: &CStr, device: &CStr) -> Result<Self> {
        let (dtype, device) = (dtype.as_ptr(), device.as_ptr());
        created(|out| unsafe { sys::tw_convert(from, dtype, device, null_mut(), out) }).map(Self)
    }

    fn fields(&self) -> &sys::Tensor {
        unsafe { &*self.0 }
    }

    /// Rows of `cols` values, in bfloat16 on the default device.
    pub fn upload(values: &[f32], cols: usize) -> Result<Self> {
        let host = sys::Tensor {
            data: values.as_ptr().cast_mut().cast(),
            dtype: c"float32".as_ptr(),
            rows: (values.len() / cols) as i64,
            cols: cols as i64,
            device: c"cpu".as_ptr(),
            ..unsafe { std::mem::zeroed() }
        };
        Self::converted(&host, c"bfloat16", default_device())
    }

    pub fn download(&self) -> Result<Vec<f32>> {
        let host = Self::converted(self.fields(), c"float32", c"cpu")?;
        let count = (host.fields().rows * host.fields().cols) as usize;
        Ok(match count {
            0 => Vec::new(),
            _ => unsafe { std::slice::from_raw_parts(host.fields().data.cast(), count) }.to_vec(),
        })
    }

    pub fn quantize(&self, format: &CStr) -> Result<Self> {
        let format = format.as_ptr();
        created(|out| unsafe { sys::tw_quantize(self.0, format, null(), null_mut(), out) })
            .map(Self)
    }

    pub fn dequantize(&self) -> Result<Self> {
        created(|out| unsafe { sys::tw_dequantize(self.0, null_mut(), out) }).map(Self)
    }

    pub fn pack(&self) -> Result<Packed> {
        let handle = created(|out| unsafe { sys::tw_pack(self.0, 0, null(), null_mut(), out) })?;
        Ok(Packed {
            handle,
            rows: self.fields().rows,
        })
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        unsafe { sys::tw_free(self.0) }
    }
}

pub struct Packed {
    handle: *mut sys::Packed,
    rows: i64,
}

impl Packed {
    /// x w^T. A server would keep y and the workspace, as freeing them waits for the GPU.
    pub fn linear(&self, x: &Tensor) -> Result<Tensor> {
        let y = Tensor::empty(c"bfloat16", x.fields().rows, self.rows)?;
        let call =
            |launch| check(unsafe { sys::tw_linear(x.0, self.handle, y.0, null(), &launch) });
        let defaults = || unsafe { std::mem::zeroed::<sys::Launch>() };
        let mut bytes = 0;
        call(sys::Launch {
            query: &mut bytes,
            ..defaults()
        })?;
        let workspace = Tensor::empty(c"uint8", 1, bytes as i64)?;
        call(sys::Launch {
            workspace: workspace.fields().data,
            workspace_bytes: bytes,
            ..defaults()
        })?;
        Ok(y)
    }
}

impl Drop for Packed {
    fn drop(&mut self) {
        unsafe { sys::tw_free_packed(self.handle) }
    }
}
