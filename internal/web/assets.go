package web

import (
	"embed"
	"io/fs"
	"strconv"
	"sync"

	"github.com/labstack/echo/v4"
	"github.com/zeebo/xxh3"
)

// htmx.min.js is htmx 4.0.1 and inter.woff2 the Latin letters of Inter, each unchanged and under the licence beside it.
//
//go:embed static
var assets embed.FS

// assetVersion changes with any asset, which lets browsers keep them for good.
var assetVersion = sync.OnceValue(func() string {
	hash := xxh3.New()
	names, _ := fs.Glob(assets, "static/*") // The pattern is valid, and embedded files can be read.
	for _, name := range names {
		data, _ := assets.ReadFile(name)
		_, _ = hash.Write(data)
	}
	return strconv.FormatUint(hash.Sum64(), 36)
})

// assetURL puts the version in the path, where the relative addresses in a style sheet inherit it.
func assetURL(name string) string { return "/static/" + assetVersion() + "/" + name }

func serveAsset(c echo.Context) error {
	if c.Param("version") == assetVersion() {
		c.Response().Header().Set("Cache-Control", "public, max-age=31536000, immutable")
	}
	return echo.StaticFileHandler("static/"+c.Param("name"), assets)(c)
}
