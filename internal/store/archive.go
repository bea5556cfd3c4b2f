package store

import (
	"archive/tar"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
)

// A backup is a tar file in zstd: the manifest, each table's rows in chunks of RowBinary, and an end
// mark. An entry's name has its place and its checksum, so none can be lost or changed unnoticed.
const (
	backupFormat = 1
	manifestName = "backstep-backup.json"
	endName      = "end"

	// A chunk ends with the row that takes it past chunkBytes.
	chunkBytes       = 4 << 20
	maxChunkBytes    = MaxBatchBytes + 2*chunkBytes
	maxManifestBytes = 1 << 20
	maxWindowBytes   = 128 << 20
)

// ErrBadBackup means that a file cannot be restored, for the reason that follows it.
var ErrBadBackup = errors.New("the backup cannot be used")

func badBackup(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrBadBackup, fmt.Sprintf(format, args...))
}

type manifest struct {
	Format  int       `json:"format"`
	Schema  int       `json:"schema"`
	Created time.Time `json:"created"`
	Tables  []table   `json:"tables"`
}

func entryName(folder string, number int, data []byte) string {
	return fmt.Sprintf("%s/%08d-%08x", folder, number, crc32.ChecksumIEEE(data))
}

type archiveWriter struct {
	zstd    *zstd.Encoder
	tar     *tar.Writer
	created time.Time
	entries int
}

// newArchiveWriter has sent the manifest when it returns.
func newArchiveWriter(out io.Writer, m manifest) (*archiveWriter, error) {
	text, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	w := &archiveWriter{created: m.Created}
	if w.zstd, err = zstd.NewWriter(out, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest)); err != nil {
		return nil, err
	}
	w.tar = tar.NewWriter(w.zstd)
	return w, cmp.Or(w.file(manifestName, text), w.zstd.Flush())
}

func (w *archiveWriter) file(name string, data []byte) error {
	if err := w.tar.WriteHeader(&tar.Header{Name: name, Size: int64(len(data)), Mode: 0o600, ModTime: w.created}); err != nil {
		return err
	}
	_, err := w.tar.Write(data)
	return err
}

func (w *archiveWriter) chunk(table string, data []byte) error {
	if len(data) > maxChunkBytes {
		return fmt.Errorf("a row of %s is over the limit of %d MiB", table, MaxBatchBytes>>20)
	}
	w.entries++
	return w.file(entryName(table, w.entries, data), data)
}

// finish marks the backup as whole.
func (w *archiveWriter) finish() error {
	return cmp.Or(w.chunk(endName, nil), w.tar.Close(), w.zstd.Close())
}

var zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}

// readArchive calls begin with the manifest, and visit with each chunk, whose bytes last only for the
// call. It returns nil only if the backup was whole.
func readArchive(in io.Reader, begin func(manifest) error, visit func(table string, data []byte) error) error {
	const notABackup = "it is not a file that `backstep backup` wrote"
	magic := make([]byte, len(zstdMagic))
	if n, _ := io.ReadFull(in, magic); n == 0 {
		return badBackup("it is empty")
	} else if !bytes.Equal(magic, zstdMagic) {
		return badBackup(notABackup)
	}
	plain, err := zstd.NewReader(io.MultiReader(bytes.NewReader(magic), in), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindowBytes))
	if err != nil {
		return err
	}
	defer plain.Close()
	files := tar.NewReader(plain)
	var data bytes.Buffer
	if name, err := readEntry(files, &data, maxManifestBytes); name != manifestName && name != "" {
		return badBackup(notABackup)
	} else if err != nil {
		return err
	}
	m, err := parseManifest(data.Bytes())
	if err == nil {
		err = begin(m)
	}
	for number := 1; err == nil; number++ {
		var name string
		if name, err = readEntry(files, &data, maxChunkBytes); err != nil {
			break
		}
		switch folder, _, _ := strings.Cut(name, "/"); {
		case name != entryName(folder, number, data.Bytes()):
			return badBackup("it is damaged: entry %d, %.80q, is out of place or fails its checksum", number, name)
		case folder == endName:
			return readEnd(plain)
		case !slices.ContainsFunc(m.Tables, func(t table) bool { return t.Name == folder }):
			return badBackup("it is damaged: its manifest lacks the table %.80q", folder)
		default:
			err = visit(folder, data.Bytes())
		}
	}
	return err
}

func parseManifest(text []byte) (m manifest, _ error) {
	// A later format may differ in anything but these two fields.
	err := json.Unmarshal(text, &m)
	switch {
	case m.Format > backupFormat || m.Schema > schemaVersion:
		return m, badBackup("a newer Backstep wrote it, with format %d and schema %d, and this one reads up to format %d and schema %d; upgrade Backstep",
			m.Format, m.Schema, backupFormat, schemaVersion)
	case err != nil || m.Format < 1:
		return m, badBackup("it is damaged: its manifest cannot be read")
	}
	return m, nil
}

func readEntry(files *tar.Reader, data *bytes.Buffer, limit int64) (name string, _ error) {
	header, err := files.Next()
	if err != nil {
		return "", unreadable(err)
	}
	if header.Size > limit {
		return header.Name, badBackup("it is damaged: the entry %.80q is over the limit of %d MiB", header.Name, limit>>20)
	}
	data.Reset()
	_, err = data.ReadFrom(files)
	return header.Name, unreadable(err)
}

// readEnd reads tar's padding, after which zstd checks the sum of the whole.
func readEnd(plain io.Reader) error {
	const mostPadding = 1 << 20
	rest, err := io.ReadAll(io.LimitReader(plain, mostPadding))
	if err == nil && (len(rest) == mostPadding || len(bytes.Trim(rest, "\x00")) > 0) {
		return badBackup("it is damaged: there is more after its end")
	}
	return unreadable(err)
}

func unreadable(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return badBackup("it is cut off before its end")
	}
	return badBackup("it is damaged, or could not be read: %v", err)
}

// CheckBackup reads a backup to its end, and returns [ErrBadBackup] unless it is whole and of a known version.
func CheckBackup(in io.Reader) error {
	return readArchive(in, func(manifest) error { return nil }, func(string, []byte) error { return nil })
}
