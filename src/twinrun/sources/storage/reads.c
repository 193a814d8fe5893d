/* Many reads in one call, without the GIL. Python reads again, and reports, whatever fails here. */
#include <Python.h>

#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

typedef struct {
    PyObject *encoded;
    const char *path;
    char *data; /* NULL unless the file was read whole, and did not change meanwhile. */
    struct stat status;
} File;

static long long modified(const struct stat *status) {
    return status->st_mtim.tv_sec * 1000000000LL + status->st_mtim.tv_nsec;
}

static void read_file(File *file, Py_ssize_t most) {
    int descriptor = *file->path ? open(file->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    if (descriptor < 0) return;
    struct stat *before = &file->status, after;
    if (!fstat(descriptor, before) && S_ISREG(before->st_mode) && before->st_size <= most &&
        llabs(before->st_mtim.tv_sec) < LLONG_MAX / 1000000000) {
        char *data = malloc(before->st_size + 1);
        if (data && read(descriptor, data, before->st_size + 1) == before->st_size &&
            !fstat(descriptor, &after) && after.st_mtim.tv_sec == before->st_mtim.tv_sec &&
            after.st_mtim.tv_nsec == before->st_mtim.tv_nsec)
            file->data = data;
        else
            free(data);
    }
    close(descriptor);
}

static PyObject *described(const File *file) {
    const struct stat *status = &file->status;
    if (!file->data) return Py_NewRef(Py_None);
    return Py_BuildValue("NLKK", PyBytes_FromStringAndSize(file->data, status->st_size),
                         modified(status), (unsigned long long)status->st_dev,
                         (unsigned long long)status->st_ino);
}

static PyObject *small_files(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *paths, *found = NULL;
    Py_ssize_t most, named = 0;
    if (!PyArg_ParseTuple(args, "O!n", &PyList_Type, &paths, &most)) return NULL;
    Py_ssize_t count = PyList_Size(paths);
    File *files = calloc(count + 1, sizeof *files);
    if (!files) return PyErr_NoMemory();
    for (; named < count; named++) {
        PyObject *path = PyList_GetItem(paths, named);
        if (!path || !PyUnicode_FSConverter(path, &files[named].encoded)) break;
        files[named].path = PyBytes_AsString(files[named].encoded);
    }
    if (named == count) {
        Py_BEGIN_ALLOW_THREADS
        for (Py_ssize_t i = 0; i < count; i++) read_file(&files[i], most);
        Py_END_ALLOW_THREADS
        found = PyList_New(count);
    }
    for (Py_ssize_t i = 0; i < named; i++) {
        PyObject *item = found ? described(&files[i]) : NULL;
        if (!item || PyList_SetItem(found, i, item)) Py_CLEAR(found);
        Py_DECREF(files[i].encoded);
        free(files[i].data);
    }
    free(files);
    return found;
}

static PyObject *runs(PyObject *module, PyObject *args) {
    (void)module;
    int descriptor;
    Py_buffer out, offsets;
    Py_ssize_t run, done = 0;
    if (!PyArg_ParseTuple(args, "iw*y*n", &descriptor, &out, &offsets, &run)) return NULL;
    Py_ssize_t count = offsets.len / sizeof(int64_t), pitch = count ? out.len / count : 0;
    Py_BEGIN_ALLOW_THREADS
    for (int64_t offset; done < count && 0 <= run && run <= pitch; done++) {
        memcpy(&offset, (char *)offsets.buf + done * sizeof offset, sizeof offset);
        if (pread(descriptor, (char *)out.buf + done * pitch, run, offset) != run) break;
    }
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&out);
    PyBuffer_Release(&offsets);
    return PyBool_FromLong(done == count);
}

static PyMethodDef METHODS[] = {
    {"small_files", small_files, METH_VARARGS, "The bytes, time, device and inode of each."},
    {"runs", runs, METH_VARARGS, "Read a run into each row of a buffer. False if it cannot."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_reads", .m_methods = METHODS};

PyMODINIT_FUNC PyInit__reads(void) { return PyModuleDef_Init(&MODULE); }
