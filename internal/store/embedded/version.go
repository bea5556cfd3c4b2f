package embedded

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

const versionFormat = "schema %d\nclickhouse %d.%d\n"

// stamp records the versions that are about to use the folder, and refuses one that later versions
// have used. That cannot be left to a query: as it starts, an engine sets aside the parts that it
// cannot read, and merges the rest.
func (f folder) stamp(schema int) error {
	var major, minor int
	if _, err := fmt.Sscanf(libraryVersion, "%d.%d", &major, &minor); err != nil {
		return err
	}
	saved, err := os.ReadFile(f.path(versionFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err == nil {
		var itsSchema, itsMajor, itsMinor int
		if _, err := fmt.Sscanf(string(saved), versionFormat, &itsSchema, &itsMajor, &itsMinor); err != nil {
			return fmt.Errorf("%s cannot be read, so a newer Backstep may have written the data: upgrade Backstep, or delete that file if none has", f.path(versionFile))
		}
		if itsSchema > schema || itsMajor > major || itsMajor == major && itsMinor > minor {
			return fmt.Errorf("%s is from a newer Backstep, with schema version %d on ClickHouse %d.%d, and this one has %d on %d.%d: "+
				"upgrade Backstep, or choose another folder with --data", f, itsSchema, itsMajor, itsMinor, schema, major, minor)
		}
	}
	return f.write(versionFile, fmt.Appendf(nil, versionFormat, schema, major, minor))
}
