"""The harmless attributes of an array in HDF5, netCDF and Zarr, and of a band in GDAL's files."""

from imgpca.io.conventions import FILLS, FLAGS, LINKS

VALUES = """
    scale_factor add_offset _Unsigned units calendar standard_name
    valid_range valid_min valid_max flag_meanings
    wavelength wavelength_units fwhm
"""
AXES = "axis positive element_size_um _ARRAY_DIMENSIONS DIMENSION_LABELS"
PROJECTION = """
    crs_wkt spatial_ref GeoTransform grid_mapping_name
    earth_radius semi_major_axis semi_minor_axis inverse_flattening towgs84
    false_easting false_northing standard_parallel azimuth_of_central_line
    latitude_of_projection_origin longitude_of_projection_origin longitude_of_central_meridian
    longitude_of_prime_meridian straight_vertical_longitude_from_pole
    scale_factor_at_central_meridian scale_factor_at_projection_origin
    grid_north_pole_latitude grid_north_pole_longitude north_pole_grid_longitude
    perspective_point_height sweep_angle_axis fixed_angle_axis
"""
ATTRIBUTES = {*VALUES.split(), *AXES.split(), *PROJECTION.split(), *FILLS, *FLAGS, *LINKS}
# Those that neither name another array nor count in pixels.
OF_ANY_REGION = {*VALUES.split(), *AXES.split(), *FILLS, *FLAGS}
GDAL_ITEMS = ATTRIBUTES | {"AREA_OR_POINT", "LAYER_TYPE", "NODATA_VALUES"}
